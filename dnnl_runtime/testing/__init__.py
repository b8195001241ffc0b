"""Checking and timing any implementation, ours or a stranger's.

pd = dnnl.matmul(engine, src, weights)
verdict = testing.check(pd)
timing = testing.bench(pd)
"""

from dnnl_runtime.testing.checking import Verdict, check, check_outputs
from dnnl_runtime.testing.reference import REFERENCE, is_reference, reference_only, require_reference
from dnnl_runtime.testing.timing import Timing, bench, measure

__all__ = [
    "REFERENCE",
    "Timing",
    "Verdict",
    "bench",
    "check",
    "check_outputs",
    "is_reference",
    "measure",
    "reference_only",
    "require_reference",
]
