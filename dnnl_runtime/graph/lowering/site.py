"""The `Site` that each lowering function gets: one chain of ops, and access to the values computed so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dnnl_runtime import api, post
from dnnl_runtime.graph.definition.expressions import append_terms
from dnnl_runtime.graph.definition.functions import BINARY, QUANTIZE, UNARY
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import channel_axis, inverse, permuted
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast
from dnnl_runtime.graph.definition.schemas.quantization import parameter_dims
from dnnl_runtime.graph.definition.schemas.windows import channels_first
from dnnl_runtime.graph.grouping.chains import Chain, stays_unrounded
from dnnl_runtime.graph.grouping.narrowing import Narrowing
from dnnl_runtime.graph.lowering.builder import InstructionList
from dnnl_runtime.graph.lowering.folding import rounded
from dnnl_runtime.graph.lowering.orders import WantedOrders
from dnnl_runtime.graph.lowering.requests import (
    BinaryLink,
    CastLink,
    EltwiseLink,
    ExpressionLink,
    Link,
    Request,
    SelectLink,
)
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, Layout, unplaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Term

View: TypeAlias = Callable[[BufferView], BufferView]
Lowering: TypeAlias = Callable[["Site"], BufferView | list[BufferView]]
"""A function that lowers one op kind. Its results are afterwards given the dims and types of the outputs."""

_FACTORS = ("src", "weights", "query", "key", "value")


class Site:
    """One chain that is being lowered, with helpers to read its inputs and add its primitives."""

    def __init__(
        self,
        builder: InstructionList,
        group: Chain,
        values: Mapping[int, BufferView],
        types: Narrowing,
        wanted: WantedOrders,
    ) -> None:
        self.builder, self.group, self._values, self._types, self._wanted = builder, group, values, types, wanted
        self.op, self.name, self.attrs = group.head, group.head.name, group.head.attrs
        self.dims, self.rank, self.dtype = group.result.shape, len(group.result.shape), types.type_of(group.result)
        self.own_dtype = known_dtype(group.head.outputs[0])
        """The type of the head's result. `dtype` is the type of the whole chain's result."""
        self.factor_dtype = types.factors.get(group.head)
        """The type in which a product reads its operands, or None to keep their own types."""

    @property
    def inputs(self) -> list[BufferView]:
        """The head's inputs. For an operand that the chain dequantizes, this is the integer tensor."""
        stored = [op.inputs[0] for op in self.group.dequantized]
        return [self._values[tensor.id] for tensor in (*stored, *self.op.inputs[len(stored) :])]

    @property
    def wanted_order(self) -> Dims | None:
        """The order of the result's axes in memory that saves its readers a copy, if there is one."""
        return self._wanted(self.group.result)

    def parameters(self, op: Op) -> list[BufferView]:
        return [self._values[tensor.id] for tensor in op.inputs[1:]]

    def as_outputs(self, results: BufferView | list[BufferView]) -> dict[int, BufferView]:
        pairs = zip(self.group.ops[-1].outputs, results if isinstance(results, list) else [results], strict=False)
        return {t.id: self.reshape(self.cast(value, self._types.type_of(t)), t.shape) for t, value in pairs}

    def reshape(self, value: BufferView, dims: Sequence[int]) -> BufferView:
        return self.builder.reshape(value, tuple(dims), self.name)

    def broadcast(self, value: BufferView, dims: Dims) -> BufferView:
        return self.builder.broadcast(value, dims, self.name)

    def cast(self, value: BufferView, dtype: DataType) -> BufferView:
        return self.builder.cast(value, dtype, self.name)

    def literal(self, values: Any, dtype: DataType = DataType.f32) -> BufferView:
        with np.errstate(over="ignore"):
            return self.builder.literal(np.array(values, dtype.numpy), self.name)

    def quantization(self, op: Op) -> list[BufferView]:
        """Return the scales and any zero points of a quantize or dequantize op, at the rank of its source."""
        values = self.parameters(op)
        if not values:
            zero_points = [self.literal(op.attrs["zps"], DataType.s32)] if any(op.attrs["zps"]) else []
            is_f64 = "f64" in (op.inputs[0].dtype, op.outputs[0].dtype)
            values = [self.literal(op.attrs["scales"], DataType.f64 if is_f64 else DataType.f32), *zero_points]
        return [self.reshape(each, parameter_dims(op.attrs, op.inputs[0].shape, "", each.dims)) for each in values]

    # Chains

    def links(self, op: Op, running: LogicalTensor) -> list[Link]:
        """Return the links that apply an elementwise op to `running`, which is one of its inputs."""
        if op.kind in UNARY:
            return [EltwiseLink(op, UNARY[op.kind](op.attrs))]
        if op.kind == "TypeCast":
            return [CastLink(op)]
        if op.kind in QUANTIZE:
            steps = zip(("div", "add"), self.quantization(op), strict=False)
            return [*(BinaryLink(op, algorithm, (operand,)) for algorithm, operand in steps), CastLink(op)]
        if op.kind == "Select":
            return [SelectLink(op, tuple(self._values[op.inputs[i].id].at_rank(self.rank).compact() for i in (2, 0)))]
        operand = self._values[op.inputs[op.inputs[0].id == running.id].id]
        if op.kind == "BiasAdd":
            operand = operand.with_axes(1, self.rank - 1 - channel_axis(op.attrs, self.rank))
        link = BinaryLink(op, BINARY[op.kind], (operand.at_rank(self.rank).compact(),))
        return [link, EltwiseLink(op, post.eltwise("square"))] if op.kind == "SquaredDifference" else [link]

    def chain(self, view: View = lambda operand: operand) -> list[Link]:
        """Return the post-ops. `view` maps an operand from the axes of the op's result to the primitive's."""
        running, links = self.group.core[-1].outputs[0], list[Link]()
        for each in self.group.links:
            links += [self._expression(each, running)] if isinstance(each, tuple) else self.links(each, running)
            running = (each[-1] if isinstance(each, tuple) else each).outputs[0]
        return [link._replace(operands=tuple(map(view, link.operands))) for link in links]

    def _expression(self, ops: tuple[Op, ...], running: LogicalTensor) -> ExpressionLink:
        readers = defaultdict(list)
        for op in ops:
            for tensor in op.inputs:
                readers[tensor.id].append(op)

        def type_of(op: Op) -> DataType:
            own = readers[op.outputs[0].id]
            is_unrounded = not own or (len(own) == 1 and stays_unrounded(op, own[0]))
            return DataType.f32 if is_unrounded else known_dtype(op.outputs[0])

        before = next(op for op in self.group.ops if op.outputs[0].id == running.id)
        terms, positions, operands = [Term("input", (), type_of(before), 0)], {running.id: 0}, list[BufferView]()
        for op in ops:
            for tensor in op.inputs:
                if tensor.id not in positions:
                    operands.append(self._values[tensor.id].at_rank(self.rank).compact())
                    positions[tensor.id] = len(terms)
                    terms.append(Term("input", (), operands[-1].dtype, len(operands)))
            positions[op.outputs[0].id] = append_terms(terms, op, [positions[t.id] for t in op.inputs], type_of(op))
        return ExpressionLink(ops, tuple(terms), tuple(operands))

    def through(self, value: BufferView, links: Sequence[Link]) -> BufferView:
        """Apply elementwise links to a value. Axes along which every operand is broadcast are computed only once."""
        if not links or not all(self.dims):
            return value if same(value.dims, self.dims) else self.broadcast(value, self.dims)
        value, (first, *rest) = value.at_rank(self.rank).compact(), links
        own = _common_dims([value, *first.operands])
        dims = _common_dims([value, *(operand for link in links for operand in link.operands)])
        request = first.alone(value if same(own, dims) else self.broadcast(value, dims), unplaced(dims, self.dtype))
        return self.broadcast(self.builder.run(replace(request, chain=rest)), self.dims)

    # Primitives

    def call(
        self,
        function: Callable[..., api.PrimitiveDesc],
        inputs: Mapping[str, BufferView],
        outputs: Mapping[str, Layout],
        *,
        free: Collection[str] = (),
        chain: Sequence[Link] = (),
        **keywords: Any,
    ) -> list[BufferView]:
        fields: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "free": free, "chain": chain}
        request = Request(name=self.name, ops=self.group.core, function=function, keywords=keywords, **fields)
        results = self.builder.run_all(self._with_factors_converted(request))
        return [results[name] for name in outputs]

    def _with_factors_converted(self, request: Request) -> Request:
        if not (dtype := self.factor_dtype):
            return request
        factors = {name: self._checked(value, dtype) for name, value in request.inputs.items() if name in _FACTORS}
        read_as = {name: dtype for name, value in factors.items() if name in request.free and value.is_static}
        cast = {name: self.cast(value, dtype) for name, value in factors.items() if name not in read_as}
        return replace(request, inputs={**request.inputs, **factors, **cast}, read_as=read_as)

    def _checked(self, factor: BufferView, dtype: DataType) -> BufferView:
        """Round a derived constant on the host, since only its values show whether it fits the narrower type."""
        if not factor.is_constant or factor.buffer.port is not None or factor.dtype == dtype:
            return factor
        results = {"weights": MemoryDesc(factor.dims, dtype)}
        return self.builder.fold(self.op, partial(rounded, self.op, dtype), {"weights": factor}, results)["weights"]

    def run(
        self,
        function: Callable[..., api.PrimitiveDesc],
        inputs: Mapping[str, BufferView],
        dims: Dims | None = None,
        view: View = lambda operand: operand,
        **keywords: Any,
    ) -> BufferView:
        """Add the group's main primitive with its post-ops. `dims` and `view` adapt dst and operands to its axes."""
        dst = unplaced(self.dims if dims is None else dims, self.dtype)
        return self.call(function, inputs, {"dst": dst}, chain=self.chain(view), **keywords)[0]

    # Primitives see images as NCX, whatever the op's `data_format`

    def as_ncx(self, value: BufferView) -> BufferView:
        return value.transposed(channels_first(self.attrs, value.ndims))

    def from_ncx(self, value: BufferView) -> BufferView:
        return value.transposed(inverse(channels_first(self.attrs, value.ndims)))

    @property
    def ncx_dims(self) -> Dims:
        return permuted(self.dims, channels_first(self.attrs, self.rank))

    def run_ncx(
        self, function: Callable[..., api.PrimitiveDesc], inputs: Mapping[str, BufferView], **keywords: Any
    ) -> BufferView:
        return self.from_ncx(self.run(function, inputs, self.ncx_dims, self.as_ncx, **keywords))


def _common_dims(values: Sequence[BufferView]) -> Dims:
    dims = values[0].dims
    for value in values[1:]:
        dims = broadcast("dims", dims, value.dims)
    return dims
