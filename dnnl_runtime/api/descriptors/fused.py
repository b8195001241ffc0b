"""The descriptor of a fused problem. Only the graph compiler makes one, so users do not see this function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from dnnl_runtime.api.descriptors.common import describe, descriptor
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Fused, Term


@descriptor
def fused(
    engine: EngineLike,
    *,
    srcs: Sequence[MemoryDesc] = (),
    sizes: Sequence[MemoryDesc] = (),
    dsts: Sequence[MemoryDesc],
    terms: Sequence[Term],
    results: Sequence[int],
    **options: Unpack[Options],
) -> PrimitiveDesc:
    problem = Fused(srcs=tuple(srcs), sizes=tuple(sizes), dsts=tuple(dsts), terms=tuple(terms), results=tuple(results))
    return describe(problem, engine, options)
