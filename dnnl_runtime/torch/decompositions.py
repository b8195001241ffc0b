"""The ops that are decomposed into smaller ones during tracing. Fusion then makes one kernel of each again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from dnnl_runtime.torch.dropout import native_dropout
from dnnl_runtime.torch.tensors import DATA_TYPES

_aten = torch.ops.aten
_GRADIENTS = """
    elu gelu glu hardsigmoid hardswish leaky_relu log_sigmoid mish _prelu_kernel sigmoid silu softplus tanh
    threshold binary_cross_entropy huber_loss mse_loss smooth_l1_loss native_dropout native_group_norm select slice
"""
_OF_FLOATS = "glu _prelu_kernel huber_loss mse_loss smooth_l1_loss"
_OTHERS = """
    addcdiv addcmul clamp_max clamp_min floor_divide rsub threshold
    new_full new_ones new_zeros ones ones_like zeros zeros_like
    _log_softmax_backward_data _softmax_backward_data _weight_norm_interface
"""
_ON_LISTS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("abs", "neg", "reciprocal", "rsqrt", "sign", "sqrt")},
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "pow", "lerp", "clamp_min", "clamp_max")},
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "addcmul": lambda x, y, z, value=1: torch.addcmul(x, y, z, value=value),
    "addcdiv": lambda x, y, z, value=1: torch.addcdiv(x, y, z, value=value),
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "copy": _aten.copy.default,
}
"""The function that each `_foreach` op of the optimizers applies to its tensors."""


def _hardtanh_backward(gradient: torch.Tensor, x: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Compute the gradient from the op's result instead of its input, since the next layer saves that anyway."""
    y = torch.nn.functional.hardtanh(x, low, high) if low <= high else x
    return torch.where((y <= low) | (y >= high), 0, gradient)


def _for_each(function: Callable[..., torch.Tensor], *args: Any, **keywords: Any) -> list[torch.Tensor]:
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    lists = [each if isinstance(each, list | tuple) else [each] * count for each in args]
    return [function(*operands, **keywords) for operands in zip(*lists, strict=True)]


def _if_it_can_run_here(decomposition: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Decompose only if the parts can run in this backend, since PyTorch runs the whole op faster than its parts."""
    tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
    can_run = all(each.is_cpu and (each.dtype in DATA_TYPES or not each.ndim) for each in tensors)
    return decomposition(*args, **keywords) if can_run and not free_unbacked_symbols(tensors) else NotImplemented


def _if_of_floats(decomposition: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Decompose only for floats. Eager mode refuses integers, but the parts would accept them."""
    has_floats = any(isinstance(each, torch.Tensor) and each.is_floating_point() for each in args)
    return decomposition(*args, **keywords) if has_floats else NotImplemented


def _from_pytorch(names: Iterable[str]) -> dict[Any, Callable[..., Any]]:
    return {**get_decompositions([getattr(_aten, name) for name in names])}


def _table() -> dict[Any, Callable[..., Any]]:
    table = _from_pytorch(f"{name}_backward" for name in _GRADIENTS.split()) | _from_pytorch(_OTHERS.split())
    table |= {op: partial(_if_of_floats, each) for op, each in _from_pytorch(_OF_FLOATS.split()).items()}
    table[_aten.native_dropout.default] = native_dropout
    table[_aten.hardtanh_backward.default] = _hardtanh_backward
    for name, function in _ON_LISTS.items():
        packet = getattr(_aten, f"_foreach_{name}")
        for overload in packet.overloads():
            if not (name.startswith("addc") and overload == "Tensor"):  # That overload packs all scalars in a tensor.
                table[getattr(packet, overload)] = partial(_for_each, function)
    return {op: partial(_if_it_can_run_here, each) for op, each in table.items() if not op._schema.is_mutable}


DECOMPOSITIONS = _table()
