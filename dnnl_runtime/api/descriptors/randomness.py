"""Random numbers."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import describe, descriptor
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Random
from dnnl_runtime.problems.randomness import DISTRIBUTIONS


@descriptor
def random(
    engine: EngineLike, key: MemoryDesc, dst: MemoryDesc, *, algorithm: str = "uniform", **options: Unpack[Options]
) -> PrimitiveDesc:
    """Describe filling dst with random numbers: "uniform" in [0, 1), or standard "normal".

    `key` holds two s64 values, a seed and an offset. The same key gives the same numbers on every engine, up to
    rounding.
    """
    algorithm = choose("random algorithm", algorithm, DISTRIBUTIONS, "random_")
    return describe(Random(key=key, dst=dst, algorithm=algorithm), engine, options)
