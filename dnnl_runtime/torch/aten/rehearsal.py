"""Finds out which types and numbers an op refuses, by running it in eager mode.

Tracing skips many of eager mode's checks, such as whether the value of `masked_fill` fits in f16. So the op is run on
tiny tensors. If it raises an error there, it is left to PyTorch, and the real call raises that error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.symbols import hint
from dnnl_runtime.torch.tensors import TORCH_TYPES

# Like pointwise ops, these have no argument that must match the size of a tensor.
_OF_ANY_SIZE = (
    *("addmm", "baddbmm", "bmm", "dot", "mm", "mv"),
    *("elu", "fill", "full_like", "gelu", "hardswish", "leaky_relu", "masked_fill"),
    *("_log_softmax", "_softmax", "linalg_vector_norm", "scalar_tensor"),
)


def can_rehearse(op: OpOverload) -> bool:
    return torch.Tag.pointwise in op.tags or op.overloadpacket.__name__ in _OF_ANY_SIZE


def rehearse(function: Callable[..., Any], *args: Any, **keywords: Any) -> None:
    with unset_fake_temporarily():
        stand_ins = [_stand_in(each) for each in args], {name: _stand_in(each) for name, each in keywords.items()}
        try:
            function(*stand_ins[0], **stand_ins[1])
        except (RuntimeError, TypeError, ValueError, IndexError, OverflowError) as error:
            raise Unimplemented(f"eager mode refuses it: {error}") from None


def rehearse_op(op: OpOverload, *args: Any) -> None:
    """Rehearse an op. `args` has every argument of its schema, in order."""
    pairs = list(zip(op._schema.arguments, args, strict=True))
    keywords = {parameter.name: value for parameter, value in pairs if parameter.kwarg_only}
    rehearse(op, *(value for parameter, value in pairs if not parameter.kwarg_only), **keywords)


def _stand_in(value: Any) -> Any:
    """Make a tiny example. Dims of 1 are kept: they broadcast, and PyTorch checks less for a single element."""
    if not isinstance(value, Traced):
        return hint(value)
    return torch.ones([min(hint(dim), 2) for dim in value.shape], dtype=TORCH_TYPES[value.dtype], device="cpu")
