"""Softmax and batch normalization."""

from __future__ import annotations

from typing import Any

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.ops.operands import Array, Tensor, as_array
from dnnl_runtime.ops.recipe import run


def softmax(x: Tensor, axis: int = -1, *, engine: EngineLike = "cpu") -> Array:
    return run(api.softmax_forward, engine, {"src": as_array("x", x)}, axis=axis)


def log_softmax(x: Tensor, axis: int = -1, *, engine: EngineLike = "cpu") -> Array:
    return run(api.softmax_forward, engine, {"src": as_array("x", x)}, axis=axis, algorithm="log")


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    engine: EngineLike = "cpu",
) -> Array:
    """Normalise each channel of x [batch, channels, ...] by the given statistics, or else by the batch's own."""
    check((running_mean is None) == (running_var is None), "give both running_mean and running_var, or neither")
    per_channel = {"mean": running_mean, "variance": running_var, "scale": weight, "shift": bias}
    arrays = {name: as_array(name, tensor) for name, tensor in per_channel.items() if tensor is not None}
    return run(_describe_batch_norm, engine, {"src": as_array("x", x), **arrays}, epsilon=eps)


def _describe_batch_norm(
    engine: Engine, src: MemoryDesc, epsilon: float, post_ops: Any, **given: MemoryDesc
) -> PrimitiveDesc:
    return api.batch_normalization_forward(
        engine,
        src,
        epsilon=epsilon,
        use_global_stats="mean" in given,
        use_scale="scale" in given,
        use_shift="shift" in given,
        post_ops=post_ops,
    )
