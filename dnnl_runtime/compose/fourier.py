"""The fast Fourier transform.

A length with small prime factors takes a few Stockham passes, which need no reordering at the end. Any other length,
and any runtime length, becomes a convolution whose length does have small factors (Bluestein's algorithm).
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from dnnl_runtime.compose.butterflies import Complex, butterfly, root
from dnnl_runtime.compose.lines import Lines
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    FALSE,
    Int,
    Point,
    Store,
    Tensor,
    constant,
    least,
    less,
    number_of,
    product,
    var,
    where,
)
from dnnl_runtime.layout import RUNTIME_DIM
from dnnl_runtime.problems import Dft

Read: TypeAlias = Callable[[Int], Complex]
Write: TypeAlias = Callable[[Int, Complex], list[Store]]

LARGEST_RADIX = 20  # A larger butterfly has far more values than there are registers.
_OPEN_RADIX = 16
_OPEN_PASSES = 7
"""The radix-16 passes before the last pass, for a runtime length.

They cover a convolution of up to 2**31 elements. The passes that a shorter one does not need are empty.
"""


class _Signal(NamedTuple):
    """One line of complex numbers in a temporary, whose last two axes are (real or imaginary, position)."""

    tensor: Tensor
    start: Point

    def read(self, position: Int) -> Complex:
        return Complex(*(self.tensor[[*self.start, part, position]] for part in (0, 1)))

    def write(self, position: Int, x: Complex) -> list[Store]:
        return [self.tensor.store([*self.start, n, position], part) for n, part in enumerate((x.real, x.imag))]


class _Twiddles:
    """A table of the twiddle factors for one length, laid out so that the first pass reads it contiguously."""

    def __init__(self, script: Script, length: Int, first_radix: int, kind: str) -> None:
        self._radix, self._table = first_radix, script.temporary([first_radix, 2, length // first_radix], kind)
        row, position = var("power", first_radix), var("position", self._table.dims[-1])
        whole = "s32" if isinstance(length, int) and length < 2**28 else "s64"
        value = root(number_of(row + 1, whole) * number_of(position, whole), number_of(length, whole), kind)
        script.run([row, position], *_Signal(self._table, [row]).write(position, value))

    def __call__(self, power: int, position: Int, stride: int) -> Complex:
        """Return exp(-2 pi i / length) raised to power * position * stride."""
        if stride == 1:
            return _Signal(self._table, [power - 1]).read(position)
        return _Signal(self._table, [self._radix - 1]).read(position * (power * stride // self._radix))


def dft(task: Task[Dft]) -> None:
    problem, script, src, dst = task.problem, task.script, task["src"], task["dst"]
    lines, kind, length = Lines(script, dst.dims[:-1], problem.axis), task.kind, _length_of(task)
    is_mirrored, zero = problem.inverse and problem.onesided, constant(0, kind)
    radices = _radices(length) if isinstance(length, int) else ()

    def read(position: Int) -> Complex:
        """Read one input. The inverse transform is computed as conj(dft(conj(x))) / length."""
        own = least(position, length - position) if is_mirrored else position
        parts = [src[[*lines.at(own), part]].to(kind) if part < problem.src.dims[-1] else zero for part in (0, 1)]
        if is_mirrored:
            parts[1] = where(less(length, position * 2), -parts[1], parts[1])
        x = Complex(*parts).only(less(own, src.dims[problem.axis]) & less(position, length))
        return x.conjugate() if problem.inverse else x

    def write(position: Int, x: Complex) -> list[Store]:
        if (is_wanted := less(position, dst.dims[problem.axis])) is FALSE:
            return []
        x = x.conjugate().scaled(1 / number_of(length, kind)) if problem.inverse else x
        if problem.src.dims[-1] == 1 and not radices:
            # For real input, the frequencies 0 and length / 2 are real. A rounding error in their imaginary part could
            # flip their phase from pi to -pi.
            x = Complex(
                x.real, where(less(0, position) & (less(position * 2, length) | less(length, position * 2)), x.imag, 0)
            )
        parts = (x.real, x.imag)[: problem.dst.dims[-1]]
        return [dst.store([*lines.at(position), n], part, is_wanted) for n, part in enumerate(parts)]

    if radices:
        twiddles = _Twiddles(script, length, radices[0], kind) if radices[1:] else None
        between = [script.temporary([lines.count, 2, length], kind) for _ in radices[1:]]
        rows = [_Signal(tensor, [lines.number]) for tensor in between]
        _passes(script, lines.variables, radices, twiddles, read, rows, write)
    else:
        _by_convolution(lines, length, dst.dims[problem.axis], kind, read, write)


def _length_of(task: Task[Dft]) -> Int:
    problem = task.problem
    if problem.signal_length != RUNTIME_DIM:
        return problem.signal_length
    return task["src" if problem.halves_dst else "dst"].dims[problem.axis]


@functools.lru_cache(maxsize=1024)
def _radices(length: int) -> tuple[int, ...]:
    """Factor the length into the fewest radices up to `LARGEST_RADIX`, or return () if that is impossible.

    Later passes vectorize over multiples of the first radix, so one that fills 16 lanes well is preferred.
    """
    if length <= LARGEST_RADIX:
        return (length,)
    options = [
        (radix, *rest)
        for radix in range(2, LARGEST_RADIX + 1)
        if not length % radix and (rest := _radices(length // radix))
    ]
    return min(options, key=lambda each: (len(each), -each[0] / (each[0] + -each[0] % 16), sum(each)), default=())


def _passes(
    script: Script,
    over: Point,
    radices: Sequence[int],
    twiddles: _Twiddles | None,
    read: Read,
    between: Sequence[_Signal],
    write: Write,
) -> None:
    reads, writes = [read, *(row.read for row in between)], [*(row.write for row in between), write]
    for number, radix in enumerate(radices):
        stride, count = product(radices[:number]), product(radices[number + 1 :])
        _pass(script, over, radix, stride, count, twiddles if count != 1 else None, reads[number], writes[number])


def _pass(
    script: Script,
    over: Point,
    radix: int,
    stride: Int,
    count: Int,
    twiddles: _Twiddles | None,
    read: Read,
    write: Write,
) -> None:
    """Add one Stockham pass.

    It splits each of `stride` interleaved transforms of length radix * count into `radix` transforms of length `count`.
    """
    position, phase = var("position", count), var("phase", stride)
    results = butterfly([read(phase + position * stride + stride * count * turn) for turn in range(radix)])
    if twiddles:
        assert isinstance(stride, int)
        results[1:] = [x * twiddles(power, position, stride) for power, x in enumerate(results[1:], 1)]
    stores = (write(phase + stride * (position * radix + turn), x) for turn, x in enumerate(results))
    script.run([*over, position, phase], *itertools.chain.from_iterable(stores))


def _by_convolution(lines: Lines, length: Int, wanted: Int, kind: str, read: Read, write: Write) -> None:
    """Add the stages of Bluestein's algorithm.

    With the chirp c[j] = exp(-i pi j**2 / length), the transform of x is c times the convolution of c * x with 1 / c.
    The filter 1 / c is stored as an extra line, so all three transforms of the convolution use the same kernels.
    """
    script = lines.script
    chirp, each = _Signal(script.temporary([2, length], kind), []), var("position", length)
    j, period = number_of(each, "s64"), number_of(length * 2, "s64").at_least(1)
    script.run([each], *chirp.write(each, root((j * j).apply("fmod", period), period, kind)))

    signals, spectra = (script.temporary([lines.count + 1, 2, _padded(length)], kind) for _ in range(2))
    transform, size = _transformer(script, signals, spectra), signals.dims[-1]
    each, signal, spectrum = var("position", size), _Signal(signals, [lines.number]), _Signal(spectra, [lines.number])
    lines.run([each], *signal.write(each, read(each) * chirp.read(each).only(less(each, length))))
    ahead, behind = (chirp.read(at).only(less(at, length)) for at in (each, size - each))
    script.run([each], *_Signal(signals, [lines.count]).write(each, (ahead + behind).conjugate()))
    transform()
    kernel = _Signal(spectra, [lines.count]).read(each).scaled(1 / number_of(size, kind))
    lines.run([each], *signal.write(each, (spectrum.read(each) * kernel).conjugate()))
    transform()
    each = var("frequency", wanted)
    lines.run([each], *write(each, spectrum.read(each).conjugate() * chirp.read(each)))


def _padded(length: Int) -> Int:
    """Return the length of the cyclic convolution, which is at least 2 * length - 1.

    For a runtime length it is a power of 2 and at least 32, so that there are always two passes or more.
    """
    if isinstance(length, int):
        multiples = (odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 7, 9, 15))
        return min(multiples)
    doublings = (least((length * 2 - 1) // (1 << bit), 1) * (1 << bit) for bit in range(5, 31))
    return sum(doublings, start=32)


def _transformer(script: Script, source: Tensor, target: Tensor) -> Callable[[], None]:
    """Return a function that adds the passes which transform every line of `source` into `target`."""
    (count, _, size), kind = source.dims, source.dtype.value
    line, between = var("line", count), script.temporary([2, *source.dims], kind)
    read, write = _Signal(source, [line]).read, _Signal(target, [line]).write
    if isinstance(size, int):
        radices = _radices(size)
        rows = [_Signal(between, [number % 2, line]) for number in range(len(radices) - 1)]
        twiddles = _Twiddles(script, size, radices[0], kind)
        return functools.partial(_passes, script, [line], radices, twiddles, read, rows, write)

    twiddles = _Twiddles(script, size, _OPEN_RADIX, kind)
    rows = [_Signal(between, [number % 2, line]) for number in range(_OPEN_PASSES)]
    strides = [_OPEN_RADIX**number for number in range(_OPEN_PASSES + 1)]
    counts = [size // (2 * stride) * 2 for stride in strides[1:]]
    # The last pass handles the remaining factor of 2, 4, 8 or 16. All four are emitted, and only one has work.
    last_strides = {
        radix: script.measured(sum(size // (radix * stride) % 2 * stride for stride in strides[1:]))
        for radix in (2, 4, 8, 16)
    }
    last_row = _Signal(between, [script.measured((sum(least(each, 1) for each in counts) + 1) % 2), line])

    def transform() -> None:
        for stride, count, source, row in zip(strides, counts, [read, *(row.read for row in rows)], rows, strict=False):
            _pass(script, [line], _OPEN_RADIX, stride, count, twiddles, source, row.write)
        for radix, last_stride in last_strides.items():
            _pass(script, [line], radix, last_stride, 1, None, last_row.read, write)

    return transform
