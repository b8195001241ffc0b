"""Requests: the primitives that lowering asks for, before their engines and layouts are chosen."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dnnl_runtime import api, post
from dnnl_runtime.graph.definition.functions import wrapping
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Layout, for_primitive, retyped, unplaced
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import EltwiseOp, ExpressionOp, PostOp, Term, operands_of


@dataclass(frozen=True, kw_only=True)
class Request:
    """A call of a descriptor function, with the values that the primitive reads and its post-ops."""

    name: str
    ops: tuple[Op, ...]
    function: Callable[..., api.PrimitiveDesc]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, BufferView]
    """The inputs by argument name. The function gets those that it has parameters for, and derives the rest."""
    outputs: Mapping[str, Layout]
    """The outputs by argument name, passed in the same way. The first is the result."""
    free: Collection[str] = ()
    """The inputs whose layout the implementation may choose."""
    read_as: Mapping[str, DataType] = field(default_factory=dict)
    """Types to read free inputs of known dims in. The reorder into the chosen layout also converts them."""
    chain: Sequence[Link] = ()

    @property
    def result(self) -> Layout:
        return next(iter(self.outputs.values()))

    @property
    def post_ops(self) -> list[PostOp]:
        return [link.post_op for link in self.chain if not isinstance(link, CastLink)]

    @property
    def operands(self) -> dict[str, BufferView]:
        """The operands of the post-ops, by argument name."""
        operands: dict[str, BufferView] = {}
        for position, link in enumerate(link for link in self.chain if not isinstance(link, CastLink)):
            operands |= dict(zip(operands_of(link.post_op, position), link.operands, strict=True))
        return operands


def copying(value: BufferView, layout: Layout, name: str, ops: tuple[Op, ...] = ()) -> Request:
    return Request(name=name, ops=ops, function=api.reorder, inputs={"src": value}, outputs={"dst": layout})


class EltwiseLink(NamedTuple):
    """A link of a chain of post-ops, which can also run as a primitive of its own."""

    op: Op
    function: EltwiseOp
    operands: tuple[BufferView, ...] = ()

    @property
    def post_op(self) -> PostOp:
        return self.function

    def alone(self, src: BufferView, dst: Layout) -> Request:
        return _of(self.op, api.eltwise_forward, vars(self.function), dst, src=src)


class BinaryLink(NamedTuple):
    op: Op
    algorithm: str
    operands: tuple[BufferView, ...]

    @property
    def post_op(self) -> PostOp:
        return post.binary(self.algorithm, _described(self.operands[0]))

    def alone(self, src: BufferView, dst: Layout) -> Request:
        keywords = {"algorithm": self.algorithm, **wrapping(self.op)}
        return _of(self.op, api.binary, keywords, dst, src0=src, src1=self.operands[0])


class SelectLink(NamedTuple):
    op: Op
    operands: tuple[BufferView, ...]
    """The value to use where the condition is 0, followed by the condition."""

    @property
    def post_op(self) -> PostOp:
        return post.select(*map(_described, self.operands))

    def alone(self, src: BufferView, dst: Layout) -> Request:
        other, condition = self.operands
        return _of(self.op, api.binary, {"algorithm": "select"}, dst, src0=src, src1=other, src2=condition)


class CastLink(NamedTuple):
    """A type conversion. It needs no post-op, since a primitive converts its result when it stores it."""

    op: Op
    operands: tuple[BufferView, ...] = ()

    def alone(self, src: BufferView, dst: Layout) -> Request:
        return _of(self.op, api.reorder, wrapping(self.op), retyped(src.layout, dst.dtype), src=src)


class ExpressionRefused(Exception):
    """Raised when an implementation does not take an expression post-op, whose ops must then be lowered separately."""


class ExpressionLink(NamedTuple):
    ops: tuple[Op, ...]
    terms: tuple[Term, ...]
    operands: tuple[BufferView, ...]

    @property
    def post_op(self) -> PostOp:
        return ExpressionOp(self.terms, tuple(map(_described, self.operands)))

    def alone(self, src: BufferView, dst: Layout) -> Request:
        raise ExpressionRefused


Link: TypeAlias = EltwiseLink | BinaryLink | SelectLink | CastLink | ExpressionLink


def ops_of(link: Link) -> tuple[Op, ...]:
    return link.ops if isinstance(link, ExpressionLink) else (link.op,)


def running_type(request: Request) -> DataType:
    """Return the type in which the request's post-ops compute."""
    dtypes = [request.result.dtype, *(value.dtype for value in request.inputs.values())]
    return DataType.f64 if "f64" in dtypes else DataType.f32


def _of(
    op: Op, function: Callable[..., Any], keywords: Mapping[str, Any], dst: Layout, **inputs: BufferView
) -> Request:
    free = ["src1"] if "src1" in inputs and inputs["src1"].is_constant else []
    fields: dict[str, Any] = {"function": function, "keywords": keywords, "inputs": inputs, "free": free}
    return Request(name=op.name, ops=(op,), outputs={"dst": dst}, **fields)


def _described(operand: BufferView) -> MemoryDesc:
    """Describe a post-op operand. A slice or symbolic layout is read in place; any other gets the layout "any"."""
    is_free = operand.is_static and (operand.is_constant or operand.layout.is_dense)
    return for_primitive(unplaced(operand.dims, operand.dtype) if is_free else operand.layout)
