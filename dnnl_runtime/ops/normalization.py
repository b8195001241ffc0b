"""Softmax and the normalizations."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import check
from dnnl_runtime.layout import integer
from dnnl_runtime.ops.operands import Array, Tensor, as_array, given_arrays
from dnnl_runtime.ops.recipe import Describe, run


def softmax(x: Tensor, axis: int = -1, *, engine: EngineLike = "cpu") -> Array:
    """Return `exp(x) / sum(exp(x))` along an axis."""
    return run(api.softmax_forward, engine, {"src": as_array("x", x)}, axis=axis)


def log_softmax(x: Tensor, axis: int = -1, *, engine: EngineLike = "cpu") -> Array:
    """Return the logarithm of the softmax along an axis, without forming the softmax itself."""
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
    arrays = given_arrays(src=as_array("x", x), mean=running_mean, variance=running_var, scale=weight, shift=bias)
    return run(_describe, engine, arrays, over="batch", epsilon=eps)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    engine: EngineLike = "cpu",
) -> Array:
    """Normalise over the last axis, or over as many trailing axes as the weight or the bias has."""
    return _over_last_axes(given_arrays(src=as_array("x", x), scale=weight, shift=bias), engine, epsilon=eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-5, engine: EngineLike = "cpu") -> Array:
    """Divide by the root mean square, over the same axes as `layer_norm`. The mean is not subtracted."""
    return _over_last_axes(given_arrays(src=as_array("x", x), scale=weight), engine, epsilon=eps, rms_norm=True)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    engine: EngineLike = "cpu",
) -> Array:
    """Normalize each sample over each of `groups` runs of channels. `weight` and `bias` have a value per channel."""
    arrays = given_arrays(src=as_array("x", x), scale=weight, shift=bias)
    return run(_describe, engine, arrays, over="group", groups=groups, epsilon=eps)


def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, *, engine: EngineLike = "cpu"
) -> Array:
    """Normalise across channels. `size` must be odd, because PyTorch's window is asymmetric for even sizes."""
    check(integer("size", size) % 2, f"size is {size}, expected an odd number")
    return run(api.lrn_forward, engine, {"src": as_array("x", x)}, local_size=size, alpha=alpha, beta=beta, k=k)


def _over_last_axes(arrays: dict[str, Array], engine: EngineLike, **keywords: Any) -> Array:
    src, *per_channel = arrays.values()
    first = src.ndim - max((array.ndim for array in per_channel), default=1)
    for name, array in list(arrays.items())[1:]:
        check(array.shape == src.shape[first:], f"{name} has shape {array.shape}, which does not end {src.shape}")
    if first >= src.ndim - 1:
        return run(_describe, engine, arrays, over="layer", **keywords)
    size = math.prod(src.shape[first:])
    joined = {
        name: array.reshape(*(src.shape[:first] if name == "src" else ()), size) for name, array in arrays.items()
    }
    return run(_describe, engine, joined, over="layer", **keywords).reshape(src.shape)


def _describe(engine: Engine, over: str, **keywords: Any) -> PrimitiveDesc:
    if keywords["src"].dtype == "f64":
        keywords |= {"scale_shift_dtype": "f64", "statistics_dtype": "f64"}
    flags = {"use_global_stats": "mean", "use_scale": "scale", "use_shift": "shift"}
    keywords |= {flag: bool(keywords.pop(name, None)) for flag, name in flags.items()}
    keywords.pop("variance", None)
    function: Describe = getattr(api, f"{over}_normalization_forward")
    return function(engine, **keywords)
