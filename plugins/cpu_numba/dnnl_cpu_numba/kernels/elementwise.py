"""Kernels in which each output element depends on one element of each input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Vector, View, interleave, transpose
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.nests import Loop, Nest, in_words, nests, single_pass, views_of
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, even_block, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime import MemoryDesc

_LEAST_TRANSPOSED = 3  # With fewer rows, gathering takes fewer instructions.
_MOST_WOVEN = 4


@dataclass(frozen=True)
class Map:
    """dst = epilogue(src), for any layouts that `can_nest` accepts. Without a src, the epilogue starts from zeros."""

    src: TensorRef | None
    epilogue: Epilogue

    def __str__(self) -> str:
        dst = self.epilogue.dst
        if self.src is None or self.epilogue.operations:
            return "elementwise"
        source = "the results" if self.src.is_temporary else self.src.argument
        return f"copy {source} to {'scratchpad' if dst.is_temporary else dst.argument}"

    def emit(self, program: KernelDraft) -> None:
        tensors = list(dict.fromkeys([*self.epilogue.tensors, self.src or self.epilogue.dst]))
        dims = self.epilogue.dst.desc.dims
        for nest in nests([tensor.desc for tensor in tensors], [range(extent) for extent in dims]):
            if self._is_copy(tensors) and (of_words := in_words(nest, tensors[0].desc.dtype.bits)):
                words = [tensor._replace(desc=MemoryDesc((), "s32")) for tensor in tensors]
                Map(self.src and words[-1], Epilogue(words[0])).emit_nest(program, words, of_words)
            else:
                self.emit_nest(program, tensors, nest)

    def emit_nest(self, program: KernelDraft, tensors: Sequence[TensorRef], nest: Nest) -> None:
        *outer, columns = nest.loops or [single_pass(len(tensors))]
        rows = _crossing_loop(outer, columns)
        loops = [*(loop for loop in outer if loop is not rows), rows or single_pass(len(tensors)), columns]
        if rows and self._is_copy(tensors) and [block.axis for block in tensors[0].desc.inner_blocks] == [0]:
            self._emit_packing(program, tensors, loops, nest.offsets)
            return
        lanes = program.isa.lanes
        vectors = 4 if not rows and max(columns.strides) <= 1 and columns.extent >= 4 * lanes else 1
        tiling = Tiling.of([loop.extent for loop in loops], JOB_ELEMENTS, (lanes, vectors * lanes))
        v = program.step(tiling.boxes)
        views = views_of(v, tensors, loops, raw=self._is_copy(tensors))
        views = {tensor: views[tensor].shifted(offset) for tensor, offset in zip(tensors, nest.offsets, strict=True)}

        *outer_spans, row_span, column_span = tiling.box(v, v.job)
        with v.loops(outer_spans) as index:
            for row, height in v.vectors(row_span, loops[-2].extent):
                for column, width in v.vectors(column_span, columns.extent, width=vectors * lanes):
                    if vectors == 1:
                        self._emit_tile(v, views, index, Span(row, row + height), Span(column, column + width))
                    else:
                        self._emit_run(v, views, [*index, row], column, width)

    def _emit_packing(
        self, program: KernelDraft, tensors: Sequence[TensorRef], loops: Sequence[Loop], offsets: Sequence[int]
    ) -> None:
        """Pack weights into panels. Most sizes are passed at run time, so that a network's layers share the code."""
        (*outer, rows, columns), lanes = loops, program.isa.lanes
        outer = outer or [single_pass(len(tensors))]
        block = even_block(rows.extent, max(JOB_ELEMENTS // columns.extent, lanes), lanes)
        counts = [*(loop.extent for loop in outer), ceil_div(rows.extent, block)]
        v, views = program.step(math.prod(counts)), {}
        for n, (tensor, offset) in enumerate(zip(tensors, offsets, strict=True)):
            inner = (v.passed(each) if each > 1 and n else each for each in (rows.strides[n], columns.strides[n]))
            strides = [*(v.passed(loop.strides[n]) for loop in outer), *inner]
            views[tensor] = v.view(tensor, strides, raw=True).shifted(v.passed(offset))
        *index, part = unravel(v.job, [v.passed(count) for count in counts])
        start, end = part * (step := v.passed(block)), v.passed(rows.extent)
        stop = v.minimum(start + step, end)

        def emit_band(row: Int, height: int) -> None:
            for column, width in v.vectors(Span(0, columns.extent), columns.extent):
                self._emit_tile(v, views, index, Span(row, row + height), Span(column, column + width))

        with v.loop((stop - start) // lanes) as band:
            emit_band(start + band * lanes, lanes)
        rest = rows.extent % lanes
        for _ in v.when(rest > 0 and v.compare(stop, "==", end)):
            emit_band(end - rest, rest)

    def _emit_run(
        self, v: JobFunction, views: dict[TensorRef, View], index: list[Int], column: Int, width: int
    ) -> None:
        spots = [Spot([*index, column + j], min(v.lanes, width - j)) for j in range(0, width, v.lanes)]
        dst = views[self.epilogue.dst]
        starts = [views[self.src].load(spot) if self.src else self._zeros(v, dst) for spot in spots]
        results = self.epilogue.apply_all(starts, lambda tensor, n: views[tensor].load(spots[n]))
        for spot, result in zip(spots, results, strict=True):
            dst.store(spot, result)

    def _is_copy(self, tensors: Sequence[TensorRef]) -> bool:
        return not self.epilogue.operations and len({tensor.desc.dtype for tensor in tensors}) == 1

    def _emit_tile(
        self, v: JobFunction, views: dict[TensorRef, View], index: list[Int], rows: Span, columns: Span
    ) -> None:
        """Emit a tile of up to lanes x lanes. Inputs that are contiguous across dst's rows are transposed."""
        height, width = rows.length, columns.length
        assert isinstance(height, int) and isinstance(width, int)
        if width <= _MOST_WOVEN and views[self.epilogue.dst].strides[-2:] == (width, 1) and height > 1:
            self._weave(v, views, [Spot([*index, rows.start, columns.start + j], height, -2) for j in range(width)])
            return
        crosswise = {tensor: view for tensor, view in views.items() if _lies_across(view)}
        crosswise.pop(self.epilogue.dst, None)
        turned = {}
        for tensor, view in crosswise.items():
            lines = [view.load(Spot([*index, rows.start, columns.start + j], height, axis=-2)) for j in range(width)]
            turned[tensor] = transpose(lines)

        dst = views[self.epilogue.dst]
        for i in range(height):
            spot = Spot([*index, rows.start + i, columns.start], width)

            def load(tensor: TensorRef, i: int = i, spot: Spot = spot) -> Vector:
                return turned[tensor][i] if tensor in turned else views[tensor].load(spot)

            dst.store(spot, self._value(v, dst, load))

    def _weave(self, v: JobFunction, views: dict[TensorRef, View], columns: Sequence[Spot]) -> None:
        """Interleave a few columns and store them at once, when dst's rows are that short and contiguous."""
        dst = views[self.epilogue.dst]
        values = (self._value(v, dst, lambda tensor, spot=spot: views[tensor].load(spot)) for spot in columns)  # type: ignore[misc]
        woven = interleave([dst.stored(value) for value in values])
        dst.at(columns[0].at).store(woven, columns[0].lanes * len(columns))

    def _value(self, v: JobFunction, dst: View, load: Callable[[TensorRef], Vector]) -> Vector:
        return self.epilogue.apply(load(self.src) if self.src else self._zeros(v, dst), load)

    def _zeros(self, v: JobFunction, dst: View) -> Vector:
        return v.splat(0, "float" if dst.dtype else dst.base.element)


@dataclass(frozen=True)
class ZeroPadding:
    dst: TensorRef

    def __str__(self) -> str:
        return "zero the padding"

    def emit(self, program: KernelDraft) -> None:
        for box in self._boxes():
            for nest in nests([self.dst.desc], box):
                Map(None, Epilogue(self.dst)).emit_nest(program, [self.dst], nest)

    def _boxes(self) -> Iterator[list[range]]:
        dims, padded = self.dst.desc.dims, self.dst.desc.padded_dims
        for axis in range(len(dims)):
            yield [*map(range, dims[:axis]), range(dims[axis], padded[axis]), *map(range, padded[axis + 1 :])]


def _crossing_loop(outer: Sequence[Loop], columns: Loop) -> Loop | None:
    """Find a loop along which some input is contiguous although it is strided along dst's innermost loop."""
    for loop in reversed(outer):
        crosses = any(along == 1 < across for along, across in zip(loop.strides[1:], columns.strides[1:], strict=True))
        if crosses and loop.extent >= _LEAST_TRANSPOSED:
            return loop
    return None


def _lies_across(view: View) -> bool:
    return view.strides[-2] == 1 and view.strides[-1] not in (0, 1)
