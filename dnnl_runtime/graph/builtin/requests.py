"""A primitive as lowering asks for it, before engine and layouts are settled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from dnnl_runtime import api, post
from dnnl_runtime.graph.builtin.instructions import Value
from dnnl_runtime.graph.op import Op
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import EltwiseOp, PostOp


def any_layout(desc: MemoryDesc) -> MemoryDesc:
    return MemoryDesc(desc.dims, desc.dtype, "any")


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    ops: tuple[Op, ...]
    describe: Callable[..., api.PrimitiveDesc]
    """A descriptor function that still lacks the engine, the descriptors and the attributes."""
    inputs: Mapping[str, Value]
    dst: MemoryDesc
    free: Collection[str] = ()
    """The inputs whose layout the implementation may choose."""
    chain: Sequence[Link] = ()


class EltwiseLink(NamedTuple):
    """A link of a chain of post-ops, which can also run as a primitive of its own."""

    op: Op
    function: EltwiseOp

    @property
    def post_op(self) -> PostOp:
        return self.function

    def alone(self, src: Value, dst: MemoryDesc) -> Request:
        describe = partial(api.eltwise_forward, **vars(self.function))
        return Request(name=self.op.name, ops=(self.op,), describe=describe, inputs={"src": src}, dst=dst)


class BinaryLink(NamedTuple):
    op: Op
    algorithm: str
    operand: Value

    @property
    def post_op(self) -> PostOp:
        return post.binary(self.algorithm, any_layout(self.operand.desc))

    def alone(self, src: Value, dst: MemoryDesc) -> Request:
        describe, inputs = partial(api.binary, algorithm=self.algorithm), {"src0": src, "src1": self.operand}
        free = ["src1"] if self.operand.buffer.is_constant else []
        return Request(name=self.op.name, ops=(self.op,), describe=describe, inputs=inputs, dst=dst, free=free)


Link: TypeAlias = EltwiseLink | BinaryLink
