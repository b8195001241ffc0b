"""Checking and timing of any implementation, whether built in or from a third-party plugin.

pd = dnnl.matmul(engine, src, weights)
verdict = testing.check(pd)
timing = testing.bench(pd)
outcomes = testing.conformance(engine, ["my_plugin:*"])
"""

from dnnl_runtime.testing.checking import Verdict, check, check_outputs
from dnnl_runtime.testing.conformance import Outcome, conformance, enrolled
from dnnl_runtime.testing.execution import Conditions, TooLarge, require_memory
from dnnl_runtime.testing.guarded import Guarded
from dnnl_runtime.testing.reference import REFERENCE, is_reference, reference_only, require_reference
from dnnl_runtime.testing.support import support_table
from dnnl_runtime.testing.timing import Timing, bench, measure

__all__ = [
    "REFERENCE",
    "Conditions",
    "Guarded",
    "Outcome",
    "Timing",
    "TooLarge",
    "Verdict",
    "bench",
    "check",
    "check_outputs",
    "conformance",
    "enrolled",
    "is_reference",
    "measure",
    "reference_only",
    "require_memory",
    "require_reference",
    "support_table",
]
