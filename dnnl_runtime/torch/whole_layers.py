"""Keeps each recurrent layer as one op while Dynamo traces for this backend.

PyTorch decomposes `aten.lstm` and the like into ops for each time step. Dynamo already does so to learn the dims of the
results, which fixes the number of steps before any backend is called. So the decompositions are wrapped here to give
one op instead. Traces for other backends still get PyTorch's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo import symbolic_convert
from torch._dynamo.eval_frame import innermost_backend

from dnnl_runtime.torch.corrections import is_transformed

_CELLS = ("gru", "lstm", "rnn_relu", "rnn_tanh")


@torch.library.custom_op("dnnl::recurrent", mutates_args=())
def _recurrent(
    cell: str,
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    is_bidirectional: bool,
) -> list[torch.Tensor]:
    """One layer, with time on the first axis. This body runs only if the op falls back to PyTorch."""
    first = states if cell == "lstm" else states[0]
    results = getattr(torch, cell)(x, first, parameters, has_biases, 1, 0.0, False, is_bidirectional, False)
    return [each.contiguous() for each in results]


@_recurrent.register_fake
def _results(cell: str, x: torch.Tensor, states: Sequence[torch.Tensor], *rest: Any) -> list[torch.Tensor]:
    width = states[0].shape[2] * (2 if rest[-1] else 1)
    return [x.new_empty((*x.shape[:2], width)), *(x.new_empty(each.shape) for each in states)]


@torch.library.custom_op("dnnl::recurrent_backward", mutates_args=())
def _recurrent_backward(
    cell: str,
    gradients: Sequence[torch.Tensor],
    x: torch.Tensor,
    states: Sequence[torch.Tensor],
    parameters: Sequence[torch.Tensor],
    has_biases: bool,
    is_bidirectional: bool,
) -> list[torch.Tensor]:
    """The gradients of x, the states and the parameters. This body runs only if the op falls back to PyTorch."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        leaves = x, *rest = [each.detach().requires_grad_() for each in (x, *states, *parameters)]
        first, weights = rest[:2] if cell == "lstm" else rest[0], rest[len(states) :]
        results = getattr(torch, cell)(x, first, weights, has_biases, 1, 0.0, True, is_bidirectional, False)
        found = torch.autograd.grad(results, leaves, gradients)
    return [each.clone(memory_format=torch.contiguous_format) for each in found]


@_recurrent_backward.register_fake
def _gradients(cell: str, gradients: Any, x: torch.Tensor, states: Any, parameters: Any, *_: Any) -> list[torch.Tensor]:
    return [each.new_empty(each.shape) for each in (x, *states, *parameters)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.cell, x, states, parameters, ctx.has_biases, ctx.is_bidirectional = inputs
    ctx.save_for_backward(x, *states, *parameters)


def _backward(ctx: Any, gradients: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    (x, *rest), count = ctx.saved_tensors, len(gradients) - 1
    flags = ctx.has_biases, ctx.is_bidirectional
    of_x, *of_rest = _recurrent_backward(ctx.cell, gradients, x, rest[:count], rest[count:], *flags)
    return None, of_x, of_rest[:count], of_rest[count:], None, None


_recurrent.register_autograd(_backward, setup_context=_save)


def keep_layers_whole(backend: object) -> None:
    """Wrap PyTorch's decompositions of recurrent ops, so that later traces for `backend` keep the layers whole."""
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
    is_plain &= not len(parameters) % layers and all(len(each) == layers * (1 + is_bidirectional) for each in states)
    if not is_plain or is_transformed():
        return into_steps(*args)
    sequence, lasts = x.transpose(0, 1) if is_batch_first else x, []
    sides, count = 1 + is_bidirectional, len(parameters)
    for layer in range(layers):
        if layer and is_training and dropout:
            sequence = torch.dropout(sequence, dropout, True)
        own_states = [each[layer * sides : (layer + 1) * sides] for each in states]
        own = parameters[layer * count // layers : (layer + 1) * count // layers]
        sequence, *last = _recurrent(cell, sequence, own_states, own, has_biases, is_bidirectional)
        lasts.append(last)
    finals = [torch.cat(each) if layers > 1 else each[0] for each in zip(*lasts, strict=True)]
    return sequence.transpose(0, 1) if is_batch_first else sequence, *finals


def _backend_of_the_trace() -> object:
    """Return the backend that Dynamo is tracing for, or None. `torch.compile` wraps it together with its options."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    found = translator and translator.output.compiler_fn and innermost_backend(translator.output.compiler_fn)
    return getattr(found, "compiler_fn", found)
