"""The numerical options of a compiled model: its storage precision, fpmath mode and determinism."""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import FPMATH_MODES

PRECISIONS = ("f32", "f16", "bf16")


class Numerics(NamedTuple):
    precision: DataType | None = None
    """The 16-bit type in which f32 activations and weights are stored, or None to keep f32."""
    fpmath: str | None = None
    """The fpmath mode, or None to use the graph's own."""
    deterministic: bool = False

    @staticmethod
    def parse(precision: str | None = None, fpmath: str | None = None, deterministic: bool = False) -> Numerics:
        check(isinstance(deterministic, bool), f"deterministic is {deterministic!r}, expected True or False")
        stored = DataType.f32 if precision is None else DataType.of(choose("precision", precision, PRECISIONS))
        mode = None if fpmath is None else choose("fpmath", fpmath, FPMATH_MODES)
        return Numerics(None if stored == "f32" else stored, mode, deterministic)


def magnitude(array: NDArray[Any]) -> float:
    """Return the largest finite absolute value in the array."""
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def limits(dtype: DataType) -> np.finfo[Any]:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def overflows(magnitude: float, dtype: DataType) -> bool:
    return magnitude > float(limits(dtype).max)


def underflows(magnitude: float, dtype: DataType) -> bool:
    """Whether a nonzero magnitude would become subnormal or zero in the type."""
    return 0 < magnitude < float(limits(dtype).smallest_normal)
