"""Keeping a recurrent layer whole while Dynamo traces for this backend.

PyTorch decomposes `aten.lstm` and its kin into ops for each step. Dynamo does so already to learn the dims of the
results, which fixes the number of steps before any backend is asked. So the decompositions are wrapped here, and give
one op in their place. Traces for other backends, and those that need gradients, get PyTorch's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo import symbolic_convert
from torch._dynamo.eval_frame import innermost_backend

from dnnl_runtime.torch.corrections import may_need_gradients

_CELLS = ("gru", "lstm", "rnn_relu", "rnn_tanh")


@torch.library.custom_op("dnnl::recurrent", mutates_args=())
def _recurrent(
    cell: str,
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    layers: int,
    is_bidirectional: bool,
) -> list[torch.Tensor]:
    """With the steps on the first axis. This body runs where the op is left to PyTorch."""
    first = states if cell == "lstm" else states[0]
    results = getattr(torch, cell)(x, first, parameters, has_biases, layers, 0.0, False, is_bidirectional, False)
    return [each.contiguous() for each in results]


@_recurrent.register_fake
def _results(cell: str, x: torch.Tensor, states: Sequence[torch.Tensor], *rest: Any) -> list[torch.Tensor]:
    width = states[0].shape[2] * (2 if rest[-1] else 1)
    return [x.new_empty((*x.shape[:2], width)), *(x.new_empty(each.shape) for each in states)]


def keep_layers_whole(backend: object) -> None:
    """From now on, in the traces that are made for this backend."""
    for cell in _CELLS:
        op = getattr(torch.ops.aten, cell).input
        for table, key in ((decomposition_table, op), *((op.py_kernels, key) for key in op.py_kernels)):
            table[key] = wraps(table[key])(partial(_decomposed, backend, cell, table[key]))
        op._dispatch_cache.clear()


def _decomposed(backend: object, cell: str, into_steps: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    if keywords or _backend_of_the_trace() is not backend:
        return into_steps(*args, **keywords)
    x, first, parameters, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = args
    states = list(first) if cell == "lstm" else [first]
    is_plain = x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
    if (
        not is_plain
        or (is_training and layers > 1 and dropout)
        or any(map(may_need_gradients, (x, *states, *parameters)))
    ):
        return into_steps(*args)
    x = x.transpose(0, 1) if is_batch_first else x
    sequence, *finals = _recurrent(cell, x, states, parameters, has_biases, layers, is_bidirectional)
    return sequence.transpose(0, 1) if is_batch_first else sequence, *finals


def _backend_of_the_trace() -> object:
    """None outside Dynamo. `torch.compile` wraps a backend together with its options."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    found = translator and translator.output.compiler_fn and innermost_backend(translator.output.compiler_fn)
    return getattr(found, "compiler_fn", found)
