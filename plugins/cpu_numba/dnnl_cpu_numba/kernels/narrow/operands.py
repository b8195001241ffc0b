"""The tensors of a matmul with narrow weights, and the code that reads a panel of weights piece by piece."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Spot, Vector, View, transpose
from dnnl_cpu_numba.isa import CACHE_LINE, Isa
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef
from dnnl_runtime.plugin import formula

_BYTES_AHEAD = 1024


class Streaming(NamedTuple):
    """How a core reads memory fastest, as measured on Zen 3, Zen 5 and a Xeon."""

    streams: int
    """The number of sequential streams to read at once."""
    far_bytes: int
    """The distance of an additional prefetch into the L2 cache, or 0 for none."""

    @staticmethod
    def of(isa: Isa) -> Streaming:
        return Streaming(1, 4096) if isa.lanes == 16 else Streaming(3, 0)


class NarrowOperands(NamedTuple):
    src: TensorRef
    """[..., k], whose last axis is contiguous."""
    weights: TensorRef
    """[k, n], either contiguous along k or in panels of `width` columns. Integer panels hold words of one column."""
    scales: TensorRef | None
    """[1 or groups, 1 or n], like the zero points. Both are in panels like the weights, or in rows of whole panels."""
    zero_points: TensorRef | None
    epilogue: Epilogue
    width: int
    piece: int
    """The number of terms in a partial sum. They fill whole words, and share a scale and a zero point."""

    @property
    def k(self) -> int:
        return self.weights.desc.dims[0]

    @property
    def n(self) -> int:
        return self.weights.desc.dims[1]

    @property
    def bits(self) -> int:
        return self.weights.desc.dtype.bits

    @property
    def panels(self) -> int:
        return ceil_div(self.n, self.width)

    @property
    def pieces(self) -> int:
        return self.k // self.piece

    @property
    def piece_bytes(self) -> int:
        return self.piece * self.width * self.bits // 8

    @property
    def panel_bytes(self) -> int:
        return self.pieces * self.piece_bytes

    @property
    def signs(self) -> int:
        """The offset that a signed weight gains when its sign bit is flipped: 8 for s4, 128 for s8, and else 0."""
        return (self.weights.desc.dtype in ("s8", "s4")) << self.bits - 1

    def in_each_field(self, number: int, bits: int = 0) -> int:
        """Build a word that repeats `number` in fields of `bits` bits, by default the width of a weight."""
        return sum(number << shift for shift in range(0, 32, bits or self.bits))


class WeightsPanel:
    """Emits the loads and prefetches of one panel, which is `width` columns of the weights."""

    def __init__(self, v: JobFunction, operands: NarrowOperands, number: Int) -> None:
        self._v, self._operands, self._number = v, operands, number
        self.offsets = range(0, operands.width, v.lanes)
        """The first column of each vector."""
        self._first = v.address(formula.Buffer(operands.weights.argument, "u8"))
        self._is_packed = bool(operands.weights.desc.inner_blocks)
        self._far_bytes = Streaming.of(v.isa).far_bytes * self._is_packed
        self._start = self._first + number * operands.panel_bytes

    def piece(self, piece: Int) -> Pointer:
        """Return the address of a piece in packed order. Plain weights, or ones that start mid-byte, are copied."""
        v, operands = self._v, self._operands
        is_odd = operands.bits == 4 and v.compare(0, "<", v.size(formula.size(operands.weights.argument, "odd")))
        own = self._start + piece * operands.piece_bytes
        if self._is_packed and not is_odd:
            return own
        staged = v.stack(operands.piece_bytes // 4, "i32")
        if not self._is_packed:
            for starts_mid_byte in v.either(is_odd):
                self._transpose(piece, staged, starts_mid_byte)
            return staged.to("i8")
        for _ in v.when(is_odd):
            with v.loop(operands.piece_bytes // 4 // v.lanes) as vector:
                (staged + vector * v.lanes).store(_words(own + vector * 4 * v.lanes, v.lanes, starts_mid_byte=True))
        return staged.to("i8").where(is_odd, own)

    def scales(self, piece: Int) -> list[Vector] | None:
        return self._parameters(self._operands.scales, piece)

    def zero_points(self, piece: Int) -> list[Vector] | None:
        return self._parameters(self._operands.zero_points, piece)

    def prefetch(self, piece: Int) -> None:
        """Prefetch the weights and parameters that will be read shortly after this piece."""
        operands = self._operands
        ahead = _BYTES_AHEAD if self._is_packed else operands.panel_bytes
        for offset in range(0, operands.piece_bytes, CACHE_LINE):
            line = self._start + (piece * operands.piece_bytes + offset)
            (line + ahead).prefetch()
            if self._far_bytes:
                (line + self._far_bytes).prefetch(level=2)
        for tensor in self._grouped_parameters:
            distance = 16 * operands.width if tensor.desc.inner_blocks else 2 * operands.width
            (self._row(tensor, piece).base + distance).prefetch()

    def prefetch_start(self) -> None:
        """Prefetch the start of the panel, which `prefetch` never covers because it runs ahead."""
        with self._v.loop((self._far_bytes or _BYTES_AHEAD) // CACHE_LINE) as line:
            (self._start + line * CACHE_LINE).prefetch(level=2 if self._far_bytes else 1)

    def prefetch_piece(self, piece: Int) -> None:
        """Prefetch this piece into the L2 cache, well before it is read."""
        operands = self._operands
        for offset in range(0, operands.piece_bytes, CACHE_LINE):
            (self._start + (piece * operands.piece_bytes + offset)).prefetch(level=2)
        for tensor in self._grouped_parameters:
            self._row(tensor, piece).base.prefetch(level=2)

    @property
    def _grouped_parameters(self) -> list[TensorRef]:
        return [
            each for each in (self._operands.scales, self._operands.zero_points) if each and min(each.desc.dims) > 1
        ]

    def _parameters(self, tensor: TensorRef | None, piece: Int) -> list[Vector] | None:
        return tensor and [self._row(tensor, piece).load(Spot([j], self._v.lanes)) for j in self.offsets]

    def _row(self, tensor: TensorRef, piece: Int) -> View:
        (groups, columns), desc, view = tensor.desc.dims, tensor.desc, self._v.view(tensor, ())
        shared_by, step = (
            self._operands.pieces // groups,
            desc.strides[1] if desc.inner_blocks else self._operands.width,
        )
        group = 0 if groups == 1 else piece // shared_by
        first = view.base + (group * desc.strides[0] + self._number * step * (columns > 1))
        return View(first, (int(columns > 1),), view.dtype)

    def _transpose(self, piece: Int, staged: Pointer, starts_mid_byte: bool) -> None:
        """Transpose a piece of k-contiguous weights into packed order. The padding repeats the last column."""
        v, operands = self._v, self._operands
        count, stride = operands.piece * operands.bits // 32, operands.weights.strides[1] * operands.bits // 8
        with v.loop(len(self.offsets)) as vector:
            columns = [self._number * operands.width + vector * v.lanes + lane for lane in range(v.lanes)]
            columns = [v.minimum(each, operands.n - 1) for each in columns] if operands.n % operands.width else columns
            for first in range(0, count, v.lanes):
                length, start = min(v.lanes, count - first), self._first + (piece * count + first) * 4
                lines = [_words(start + column * stride, length, starts_mid_byte) for column in columns]
                for word, line in enumerate(transpose(lines)[:length], first):
                    (staged + (word * operands.width + vector * v.lanes)).store(line)


def _words(first: Pointer, count: int, starts_mid_byte: bool) -> Vector:
    words = first.to("i32").pick(range(count))
    return words.shifted_down(4) | (first + 1).to("i32").pick(range(count)) << 4 if starts_mid_byte else words
