"""Lowers the ops of a `FormulaGroup` to one fused primitive."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnl_runtime import post
from dnnl_runtime.api.descriptors.fused import fused
from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS, append_terms
from dnnl_runtime.graph.definition.functions import DEQUANTIZE, QUANTIZE, REDUCTIONS, wrapping
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import channel_axis
from dnnl_runtime.graph.definition.schemas.quantization import parameter_dims
from dnnl_runtime.graph.definition.schemas.structure import slice_steps, transposition
from dnnl_runtime.graph.grouping.chains import stays_unrounded
from dnnl_runtime.graph.grouping.formulas import FormulaGroup
from dnnl_runtime.graph.grouping.inlinable import SOFTMAXES, combined_axes, is_view
from dnnl_runtime.graph.grouping.narrowing import Narrowing
from dnnl_runtime.graph.lowering.builder import InstructionList
from dnnl_runtime.graph.lowering.orders import WantedOrders, chosen_order
from dnnl_runtime.graph.lowering.requests import Request
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, dense, replaced, reshaped, strided
from dnnl_runtime.graph.sizes.symbols import identity, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import DimOf, Term
from dnnl_runtime.problems.fused import Normalizing, Padding, Reducing, Softmaxing
from dnnl_runtime.problems.movement import index_type


class FormulaWriter:
    """Writes the terms of one formula. Their dims hold symbols until `request` replaces those."""

    def __init__(
        self, builder: InstructionList, formula: FormulaGroup, values: Mapping[int, BufferView], types: Narrowing
    ) -> None:
        self._builder, self._formula, self._values, self._types = builder, formula, values, types
        self._name = formula.ops[-1].name
        self._terms: list[Term] = []
        self._sources: dict[BufferView, int] = {}
        """The index of each source's input term."""
        self._strided: dict[int, BufferView] = {}
        self._positions: dict[int, int] = {}
        self.ops: list[Op] = []
        """The ops that became terms. Views that strides can express are left out."""
        stored, readers = {t.id for t in formula.results}, Counter(t.id for op in formula.ops for t in op.inputs)
        last_reader = {tensor.id: op for op in formula.ops for tensor in op.inputs}
        for op in formula.ops:
            (result,) = op.outputs
            source = self._in_memory(op.inputs[0]) if is_view(op) and result.id not in stored else None
            if source and (view := self._view(op, source)):
                self._strided[result.id] = view
                continue
            dtype = types.type_of(result) if result.id in stored else known_dtype(result)
            if result.id not in stored and readers[result.id] == 1 and stays_unrounded(op, last_reader[result.id]):
                dtype = DataType.f32
            self._positions[result.id] = self._convert(self._write(op, dtype), dtype)
            self.ops.append(op)

    def request(self, wanted: WantedOrders) -> Request:
        inputs = {f"srcs[{number}]": value for number, value in enumerate(self._sources)}
        results, outputs = [self._positions[tensor.id] for tensor in self._formula.results], {}
        for number, (tensor, position) in enumerate(zip(self._formula.results, results, strict=True)):
            order = chosen_order(self._terms, position, [value.layout for value in self._sources], wanted(tensor))
            outputs[f"dsts[{number}]"] = dense(tensor.shape, self._terms[position].dtype, order)
        carriers: dict[Hashable, DimOf] = {}
        for name, each in (*outputs.items(), *inputs.items()):
            for axis, dim in enumerate(each.dims):
                carriers.setdefault(identity(dim), DimOf(name, axis))

        def plain(item: Any) -> Any:
            """Replace each symbol by a reference to a dim of an argument, adding a dummy argument if needed."""
            if isinstance(item, tuple):
                return type(item)(*map(plain, item)) if hasattr(item, "_fields") else tuple(map(plain, item))
            if not is_symbolic(item):
                return item
            if identity(item) not in carriers:
                name, byte = (
                    f"sizes[{len(inputs) - len(self._sources)}]",
                    self._builder.literal(np.zeros(1, np.uint8), "sizes"),
                )
                inputs[name] = BufferView(byte.buffer, strided((item,), DataType.u8, (0,)))
                carriers[identity(item)] = DimOf(name, 0)
            return carriers[identity(item)]

        keywords = {"terms": plain(tuple(self._terms)), "results": tuple(results)}
        fields: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "keywords": keywords}
        return Request(name=self._name, ops=tuple(self.ops), function=fused, **fields)

    # Sources

    def _in_memory(self, tensor: LogicalTensor) -> BufferView | None:
        return None if tensor.id in self._positions else self._strided.get(tensor.id) or self._values[tensor.id]

    def _view(self, op: Op, source: BufferView) -> BufferView | None:
        """Apply a view op to a source in memory, or return None if strides cannot express it."""
        dims = op.outputs[0].shape
        if op.kind == "StaticTranspose":
            return source.transposed(transposition(op.attrs, len(dims)))
        if op.kind == "StaticReshape":
            layout = reshaped(source.layout, dims)
            return BufferView(source.buffer, layout) if layout else None
        if source.layout.inner_blocks:
            return None
        if op.kind == "Expand":
            return self._builder.broadcast(source, dims, self._name)
        return self._builder.window(source, dims, op.attrs["starts"], slice_steps(op.attrs), self._name)

    def _read(self, tensor: LogicalTensor, dims: Dims | None = None) -> int:
        """Return the index of the tensor's term, reshaped to `dims` if those are given."""
        value = self._in_memory(tensor)
        if value and dims is not None and (layout := reshaped(value.layout, dims)):
            value = BufferView(value.buffer, layout)
        position = self._source(value) if value else self._positions[tensor.id]
        return position if dims is None else self._reshape(position, dims)

    def _source(self, value: BufferView) -> int:
        if value not in self._sources:
            self._sources[value] = self._add("input", (), value.dims, len(self._sources), value.dtype)
        return self._sources[value]

    # Terms

    def _add(self, op: str, operands: Sequence[int], dims: Dims, parameter: Any, dtype: DataType | None = None) -> int:
        self._terms.append(Term(op, tuple(operands), dtype or self._terms[operands[0]].dtype, parameter, dims))
        return len(self._terms) - 1

    def _dims(self, position: int) -> Any:
        return self._terms[position].dims

    def _convert(self, position: int, dtype: DataType) -> int:
        is_same = self._terms[position].dtype == dtype
        return position if is_same else self._add("convert", [position], self._dims(position), None, dtype)

    def _reshape(self, position: int, dims: Dims) -> int:
        source = self._dims(position)
        return position if same(source, dims) else self._add("reshape", [position], dims, _runs(source, dims))

    def _write(self, op: Op, dtype: DataType) -> int:
        """Write an op's terms and return the result's index. An op that only moves elements keeps their type."""
        kind, attrs, dims = op.kind, op.attrs, op.outputs[0].shape
        if kind in POINTWISE_KINDS:
            return self._pointwise(op, dtype)
        if kind in QUANTIZE or kind in DEQUANTIZE:
            return self._quantization(op, dtype)
        if (axes := combined_axes(op)) is not None:
            return self._combination(op, axes, dtype)
        if kind == "GenIndex":
            return self._add(
                "index", (), dims, attrs["axis"] % len(dims), DataType.s64 if dtype.bits == 64 else DataType.s32
            )
        if kind == "Size":
            size = self._add("size", (), (), abs(attrs["value"]), DataType.s64)
            if attrs["value"] >= 0:
                return size
            sign = self._source(self._builder.literal(np.array(-1, np.int64), self._name))
            return self._add("wrapping_binary", [size, sign], (), "mul")
        source, *others = map(self._read, op.inputs)
        match kind:
            case "Reorder":
                return source
            case "StaticReshape":
                return self._reshape(source, dims)
            case "StaticTranspose":
                return self._add("transpose", [source], dims, transposition(attrs, len(dims)))
            case "Expand":
                return self._add("expand", [source], dims, None)
            case "Slice":
                return self._add("slice", [source], dims, tuple(zip(attrs["starts"], slice_steps(attrs), strict=True)))
            case "Concat":
                return self._add(
                    "concat", [self._convert(n, dtype) for n in (source, *others)], dims, attrs["axis"] % len(dims)
                )
            case "Pad":
                with np.errstate(over="ignore"):
                    filler = np.array(attrs["value"], dtype.numpy).item()
                padding = Padding(attrs["pads_begin"], attrs["mode"], filler)
                return self._add("pad", [self._convert(source, dtype)], dims, padding)
        indices = self._convert(others[0], index_type(known_dtype(op.inputs[1])))
        return self._add("gather", [source, indices], dims, attrs["axis"] % len(op.inputs[0].shape))

    def _pointwise(self, op: Op, dtype: DataType) -> int:
        dims, shapes = op.outputs[0].shape, [None] * len(op.inputs)
        if op.kind == "BiasAdd":
            axis = channel_axis(op.attrs, len(dims))
            shapes = [None, replaced((1,) * len(dims), axis, dims[axis])]  # type: ignore[list-item]
        operands = list(map(self._read, op.inputs, shapes))
        if op.kind == "TypeCast" and self._terms[operands[0]].dtype == dtype:
            return operands[0]
        first, last = len(self._terms), append_terms(self._terms, op, operands, dtype)
        self._terms[first:] = [term._replace(dims=dims) for term in self._terms[first:]]
        return last

    def _quantization(self, op: Op, dtype: DataType) -> int:
        """Write the terms that quantize or dequantize. They compute in f32, as the primitives do."""
        dims, parameters = op.inputs[0].shape, list[int]()
        for tensor in op.inputs[1:]:
            parameters.append(self._read(tensor, parameter_dims(op.attrs, dims, "", tensor.shape)))
        for name in () if parameters else ("scales", "zps") if any(op.attrs["zps"]) else ("scales",):
            array = np.array(op.attrs[name], np.float32)
            array = array.reshape(parameter_dims(op.attrs, dims, name, array.shape))
            parameters.append(self._source(self._builder.literal(array, op.name)))
        x, *parameters = (self._convert(each, DataType.f32) for each in (self._read(op.inputs[0]), *parameters))
        steps = list(zip(("div", "add") if op.kind in QUANTIZE else ("mul", "sub"), parameters, strict=False))
        for algorithm, parameter in steps if op.kind in QUANTIZE else reversed(steps):
            x = self._add("binary", [x, parameter], dims, algorithm)
        return x

    def _combination(self, op: Op, axes: Dims, dtype: DataType) -> int:
        source, dims = self._read(op.inputs[0]), op.inputs[0].shape
        if op.kind in SOFTMAXES:
            algorithm = "log" if op.kind == "LogSoftmax" else "accurate"
            softmax = Softmaxing(algorithm, (axes[0],), op.attrs.get("mode") == "inf_as_zero")
            return self._add("softmax", [source], dims, softmax, dtype)
        if op.kind in REDUCTIONS:
            keywords: dict[str, Any] = REDUCTIONS[op.kind] | wrapping(op)
            kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
            # Nothing is reduced. A norm over axes of extent 1 is the absolute value, and over no axes the source.
            if same(kept, dims):
                if axes and "p" in keywords:
                    source = self._add("eltwise", [source], dims, post.eltwise("abs"))
                source = self._add("wrapping_convert", [source], dims, None, dtype) if wrapping(op) else source
                return self._reshape(source, op.outputs[0].shape)
            return self._reshape(
                self._add("reduce", [source], kept, Reducing(axes=axes, **keywords), dtype), op.outputs[0].shape
            )
        is_wide = any(tensor.dtype == "f64" for tensor in (*op.inputs, *op.outputs))
        norm = Normalizing(axes, op.attrs["epsilon"], op.kind == "RMSNorm")
        x = self._add("normalize", [source], dims, norm, DataType.f64 if is_wide else DataType.f32)
        for algorithm, tensor in zip(
            ("mul", "add"), op.inputs[1:] if op.attrs.get("use_affine", True) else (), strict=False
        ):
            x = self._add("binary", [x, self._read(tensor, dims[axes[0] :])], dims, algorithm)
        return x


def _runs(source: Dims, dims: Dims) -> tuple[tuple[int, int], ...]:
    """Split a reshape into the shortest runs of axes with equal sizes on both sides, as pairs of axis counts.

    For example, (2, 3, 4) to (6, 2, 2) gives ((2, 1), (1, 2)).
    """
    ends = {identity(math.prod(dims[:count])): count for count in range(len(dims) + 1)}
    cuts = {
        ends[key]: count for count in range(len(source) + 1) if (key := identity(math.prod(source[:count]))) in ends
    }
    cuts[len(dims)] = len(source)
    pairs = [(0, 0), *((count, own) for own, count in cuts.items())]
    return tuple((b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(pairs))
