"""Corrects Dynamo's graph where AOTAutograd would give it a different meaning than eager mode does."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node
from torch.nn import functional as F

from dnnl_runtime.errors import check
from dnnl_runtime.torch.aten.resampling import resampling_backward

_aten = torch.ops.aten
_LINEAR = {
    "linear": _aten.upsample_linear1d.default,
    "bilinear": _aten.upsample_bilinear2d.default,
    "trilinear": _aten.upsample_trilinear3d.default,
}
_WEIGHING = {**_LINEAR, "bicubic": _aten.upsample_bicubic2d.default}
_NEAREST = {
    (mode, rank): getattr(_aten, f"{name}{rank}d").default
    for mode, name in (("nearest", "upsample_nearest"), ("nearest-exact", "_upsample_nearest_exact"))
    for rank in (1, 2, 3)
}
_DIVIDING_IN_PLACE = (operator.itruediv, "div_", "true_divide_")
_IN_PLACE = (
    *(operator.iadd, operator.isub, operator.imul, operator.ifloordiv, operator.imod, operator.ipow),
    *("add_", "sub_", "mul_", "floor_divide_", "fmod_", "remainder_", "pow_", "clamp_", "clamp_min_", "clamp_max_"),
    *_DIVIDING_IN_PLACE,
)


def correct(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target in (F.interpolate, F.upsample, F.upsample_nearest):
            node.target = _interpolate
        elif node.op in ("call_function", "call_method") and node.target in _IN_PLACE:
            _check_in_place(node)
    module.recompile()
    for child in module.children():  # The bodies of `torch.cond` and the like.
        if isinstance(child, GraphModule):
            correct(child)


def _check_in_place(node: Node) -> None:
    """Refuse `integers *= 0.5`, as eager mode does. AOTAutograd would truncate the product."""
    given = (*node.args, *(node.kwargs.get(name) for name in ("other", "exponent", "min", "max")))
    target, *others = (each.meta.get("example_value") if isinstance(each, Node) else each for each in given)
    if not isinstance(target, torch.Tensor):
        return
    divides = node.target in _DIVIDING_IN_PLACE and not node.kwargs.get("rounding_mode")
    for other in (*others, 1.0) if divides else others:
        if isinstance(other, torch.Tensor | int | float | complex):
            dtype = torch.result_type(target, other)
            message = f"result type {dtype} can't be cast to the desired output type {target.dtype}"
            check(torch.can_cast(dtype, target.dtype), message)


def _interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Replace `F.interpolate`, whose decomposition differs from PyTorch's kernels.

    The decomposition lacks the kernels' special cases, turns infinities into NaN, and rounds bytes differently.
    """
    rank = input.ndim - 2
    if size is None:
        scale_factor = _each(scale_factor, rank)
        sizes = upsample_compute_output_size(input.shape, None, scale_factor)  # type: ignore[no-untyped-call]
        if not antialias:
            scale_factor = [_factor_used(input, sizes, mode, *each) for each in enumerate(scale_factor)]
    else:
        sizes = _each(size, rank)
    whole = _WEIGHING.get(mode) or _NEAREST.get((mode, rank))
    if whole is None or antialias or is_transformed():
        return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    scales = () if scale_factor is None or recompute_scale_factor else map(float, scale_factor)
    operands = whole, input, sizes, [bool(align_corners)] if mode in _WEIGHING else [], list(scales)
    needs_gradient = input.requires_grad and torch.is_grad_enabled()
    return _Resampling.apply(*operands) if needs_gradient else _Resampling.forward(*operands)  # type: ignore[no-untyped-call]


class _Resampling(torch.autograd.Function):
    """Keeps an upsampling op and its gradient whole, by bypassing the decomposition registered for autograd."""

    @staticmethod
    def forward(op: Any, x: torch.Tensor, sizes: Sequence[int], aligns: list[bool], factors: list[float]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(x, sizes, *aligns, *factors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        op, x, _, aligns, factors = inputs
        ctx.operands = op.overloadpacket.__name__, x.shape, aligns, factors

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return None, resampling_backward(gradients[0], *ctx.operands), None, None, None


def is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _factor_used(x: torch.Tensor, sizes: Sequence[int], mode: str, axis: int, factor: float) -> float:
    """Return the scale factor that PyTorch's kernel really uses.

    Some kernels ignore the factor of an axis that keeps its size or doubles, such as 1.2 for a height of 3.
    """
    whole = math.floor(factor)
    shortcuts = (1,) if mode in _LINEAR else (1, 2) if mode == "nearest" else ()
    if whole == factor or whole not in shortcuts or sizes[axis] != whole * x.shape[2 + axis]:
        return factor
    is_channels_last = suggest_memory_format(x) != torch.contiguous_format and x.shape[1] > 3
    is_small_image = len(sizes) == 2 and sum(sizes) <= 128
    return float(whole) if mode in _LINEAR or is_channels_last or is_small_image else factor


def _each(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * rank
