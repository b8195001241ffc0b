"""Softmax."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import (
    axis_of,
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
)
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Softmax, SoftmaxBackward
from dnnl_runtime.problems.softmax import SOFTMAX_ALGORITHMS


@descriptor
def softmax_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    axis: int,
    algorithm: str = "accurate",
    inf_as_zero: bool = False,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a softmax along an axis. `algorithm` is "accurate", or "log" for log-softmax.

    With `inf_as_zero`, a row that is all -inf gives zeros instead of NaN.
    """
    problem = Softmax(
        src=src,
        dst=dst or inferred(src.dims, src.dtype),
        axis=axis_of(axis, src),
        algorithm=choose("algorithm", algorithm, SOFTMAX_ALGORITHMS, "softmax_"),
        inf_as_zero=bool(inf_as_zero),
        prop_kind=forward(prop_kind),
    )
    return describe(problem, engine, options)


@backward_of(Softmax)
def softmax_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    dst: MemoryDesc,
    *,
    axis: int,
    algorithm: str = "accurate",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradient of a softmax or a log-softmax. It reads the forward pass's dst, not its src."""
    axis, algorithm = axis_of(axis, dst), choose("algorithm", algorithm, SOFTMAX_ALGORITHMS, "softmax_")
    problem = SoftmaxBackward(dst=dst, diff_dst=diff_dst, diff_src=diff_src, axis=axis, algorithm=algorithm)
    return describe(problem, engine, options)
