"""The roofline model: the work that a problem needs, and the best speeds measured on an engine."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_runtime import api
from dnnl_runtime import problems as p
from dnnl_runtime.api import Engine, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.errors import DeviceError, Unimplemented
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.testing.data import filled
from dnnl_runtime.testing.timing import measure

MATMUL_SIDES = (256, 512, 1024, 2048, 4096)
COPIED_BYTES = tuple(1 << bits for bits in (18, 20, 22, 24, 26, 28))
"""The sizes of the timed copies, counting reads and writes. They range from a core's own cache to main memory."""
_LONG_ENOUGH = 0.01  # A matmul that takes this many seconds would reach no higher speed if it were larger.
_SUSPECT_SHARE, _MOST_ATTEMPTS = 1.15, 4
_UNSTEERED: dict[str, Any] = {"order": (), "skip": (), "strict": False}
_PRODUCTS = (
    p.Matmul,
    p.ConvolutionPass,
    p.ConvolutionDepthwise,
    p.InnerProductPass,
    p.RnnPass,
    p.Attention,
    p.AttentionBackward,
)


class Arithmetic(NamedTuple):
    """The data type and fpmath mode, which decide the hardware units that multiply, and so the peak speed."""

    dtype: str = "f32"
    fpmath: str = "strict"

    def __str__(self) -> str:
        return self.dtype if self.fpmath == "strict" else f"{self.dtype} as {self.fpmath}"


class Work(NamedTuple):
    flops: int
    nbytes: int
    """The bytes moved if each input is read once and each output is written once."""
    arithmetic: Arithmetic

    @staticmethod
    def of(pd: PrimitiveDesc, actual: Mapping[str, MemoryDesc] | None = None) -> Work:
        problem = problem_of(pd).with_descs({**pd.arguments, **(actual or {})})
        moved = {name: desc.dtype.nbytes(min(desc.size, desc.span)) for name, desc in problem.arguments.items()}
        if isinstance(problem, p.Gather | p.Copy):  # They read only what they write.
            moved["src"] = min(moved["src"], problem.src.dtype.nbytes(problem.dst.size))
        nbytes = sum(moved.values()) + sum(moved[name] for name in problem.updated_names)
        return Work(problem.flops, nbytes, _arithmetic(problem))


class Peaks:
    """The best speeds of the engine's own matmul and copy, measured when they are first needed."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        """`seconds` is the time to spend on each measured size."""
        self.engine, self._seconds = engine, seconds
        self.flops: dict[Arithmetic, float] = {}
        self.bandwidths: dict[int, float] = {}
        """Bytes per second for each size in `COPIED_BYTES`: the faster of a copy and a one-row matmul."""
        self._attempts = Counter[Arithmetic | str]()

    @property
    def cache_bandwidth(self) -> float:
        return max(self.bandwidths.values())

    @property
    def memory_bandwidth(self) -> float:
        return self.bandwidths[max(self.bandwidths)]

    def confirm(self, parts: Sequence[Work], seconds: float) -> None:
        """Measure the peaks that this work needs. If the work beat them, the machine was busy, so measure again."""
        needed = list(dict.fromkeys(part.arithmetic for part in parts))
        self._measure(needed, most_attempts=1)
        if (self._ratio(parts, seconds) or 0) > _SUSPECT_SHARE:
            self._measure(needed, _MOST_ATTEMPTS)

    def share(self, parts: Sequence[Work], seconds: float) -> float | None:
        """The share of the peak that the work reached, up to 1.

        None if the work was much faster than the roofline allows. Then the peaks were measured on a busy machine, or
        the work does fewer operations than it counts, and no share would be true.
        """
        ratio = self._ratio(parts, seconds)
        return None if ratio is None or ratio > _SUSPECT_SHARE else min(ratio, 1.0)

    def _ratio(self, parts: Sequence[Work], seconds: float) -> float | None:
        """Return the work's time at the roofline divided by its actual time, or None if a peak is unknown."""
        if not (parts and self.bandwidths and all(part.arithmetic in self.flops for part in parts)):
            return None
        least = (max(flops / self.flops[kind], nbytes / self._bandwidth(nbytes)) for flops, nbytes, kind in parts)
        return sum(least) / seconds

    def _bandwidth(self, nbytes: int) -> float:
        """Return the best bandwidth measured for a working set of about this size or larger."""
        nearest = max((size for size in self.bandwidths if size <= nbytes), default=0)
        return max(speed for size, speed in self.bandwidths.items() if size >= nearest)

    def _measure(self, needed: Sequence[Arithmetic], most_attempts: int) -> None:
        for arithmetic in needed:
            if self._attempts[arithmetic] < most_attempts:
                self._attempts[arithmetic] += 1
                for speed in self._matmul_speeds(arithmetic):
                    self.flops[arithmetic] = max(speed, self.flops.get(arithmetic, 0))
        if needed and self._attempts["copy"] < most_attempts:
            self._attempts["copy"] += 1
            for size, speed in (*self._copy_speeds(), *self._read_speeds()):
                self.bandwidths[size] = max(speed, self.bandwidths.get(size, 0))

    def _copy_speeds(self) -> Iterator[tuple[int, float]]:
        with contextlib.suppress(Unimplemented, DeviceError):
            for size in COPIED_BYTES:
                desc = MemoryDesc((size // 8,))
                yield size, size / self._time(api.reorder(self.engine, desc, desc, **_UNSTEERED))

    def _read_speeds(self) -> Iterator[tuple[int, float]]:
        """Reading alone is faster than copying, and a matmul of one row does little else."""
        with contextlib.suppress(Unimplemented, DeviceError):
            for size in COPIED_BYTES:
                side = math.isqrt(size // 4)
                src, weights = MemoryDesc((1, side)), MemoryDesc((side, side), "f32", "any")
                yield size, size / self._time(api.matmul(self.engine, src, weights, **_UNSTEERED))

    def _matmul_speeds(self, arithmetic: Arithmetic) -> Iterator[float]:
        src_type, weights_type = ("u8", "s8") if arithmetic.dtype == "int8" else (arithmetic.dtype,) * 2
        with contextlib.suppress(Unimplemented, DeviceError):
            for side in MATMUL_SIDES:
                src, weights = MemoryDesc((side, side), src_type), MemoryDesc((side, side), weights_type, "any")
                pd = api.matmul(self.engine, src, weights, fpmath=arithmetic.fpmath, **_UNSTEERED)
                seconds = self._time(pd)
                yield pd.flops / seconds
                if seconds > _LONG_ENOUGH:
                    return

    def _time(self, pd: PrimitiveDesc) -> float:
        """Return the primitive's best time. The inputs are ones, which are quicker to make than random values."""
        memories = {
            n: filled(desc, self.engine, np.ones(desc.dims, desc.dtype.numpy)) for n, desc in pd.arguments.items()
        }
        launches, stream = Primitive(pd).bind(memories), Stream(self.engine)
        return measure(lambda: stream.submit(launches), self._seconds, wait=stream.wait).best


def _arithmetic(problem: p.Problem) -> Arithmetic:
    """Return the problem's arithmetic. Only primitives made of matrix products count as other than f32."""
    if not isinstance(problem, _PRODUCTS):
        return Arithmetic()
    dtype = next(iter(problem.tensors.values())).dtype
    if dtype == "f32":
        return Arithmetic("f32", problem.attrs.fpmath)
    return Arithmetic(str(dtype) if dtype.is_float else "int8")
