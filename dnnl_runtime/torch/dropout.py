"""Computes dropout's masks from random keys, which each call draws from PyTorch's generator.

The masks therefore follow `torch.manual_seed`, and one that is recomputed, as under checkpointing, is the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch._inductor import config as inductor_config
from torch.fx import Graph
from torch.utils.checkpoint import CheckpointPolicy

from dnnl_runtime import api
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.torch.nodes import DRAWS_KEYS, added_call, example

_aten = torch.ops.aten


@torch.library.custom_op("dnnl::bernoulli", mutates_args=())
def _bernoulli(like: torch.Tensor, keys: torch.Tensor, number: int, probability: float) -> torch.Tensor:
    """Draw the mask that the converter would. This body runs only if the op falls back to PyTorch."""
    key, numbers = keys[number].numpy(), np.empty(like.numel(), np.float32)
    pd = api.random("cpu", MemoryDesc(key.shape, key.dtype), MemoryDesc(numbers.shape))
    memories: dict[str, Any] = {"key": key, "dst": numbers}
    memories = {name: api.Memory(pd.arguments[name], buffer=array) for name, array in memories.items()}
    api.Primitive(pd).execute(api.Stream(pd.engine), **memories).wait()
    return (torch.from_numpy(numbers) < probability).to(like.dtype).view(like.shape)


@_bernoulli.register_fake
def _mask(like: torch.Tensor, keys: torch.Tensor, number: int, probability: float) -> torch.Tensor:
    return like.new_empty(like.shape)


def native_dropout(x: torch.Tensor, probability: float, is_training: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Decompose dropout into a `bernoulli` op, which `draw_masks_from_keys` later replaces."""
    if inductor_config.fallback_random or is_training is False or not x.is_floating_point():
        return NotImplemented  # type: ignore[no-any-return]
    mask = _aten.bernoulli.p(torch.zeros_like(x, dtype=torch.bool), 1 - probability)
    return x * mask * (1 / (1 - probability) if probability < 1 else 0.0), mask


def draw_masks_from_keys(graph: Graph) -> None:
    """Replace `bernoulli` ops with keyed ones. Inductor's flag `fallback_random` keeps eager mode's masks instead."""
    draws = [
        node
        for node in graph.find_nodes(op="call_function", target=_aten.bernoulli.p)
        if example(node).is_cpu and example(node).is_contiguous() and not node.kwargs
        if isinstance(node.args[1], int | float) and 0 <= node.args[1] <= 1
        if node.meta.get("partitioner_tag") != "is_backward"
    ]
    if inductor_config.fallback_random or not draws:
        return
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with example(draws[0]).fake_mode:
        keys = added_call(
            _aten.randint.default, 2**63 - 1, [len(draws), 2], after=first.prev, device=torch.device("cpu")
        )
    keys.meta |= {DRAWS_KEYS: True, "recompute": CheckpointPolicy.MUST_SAVE}
    for number, node in enumerate(draws):
        node.target, node.args = torch.ops.dnnl.bernoulli.default, (node.args[0], keys, number, float(node.args[1]))
