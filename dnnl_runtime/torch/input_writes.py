"""Handles the inputs that a subgraph mutates: where their new values are written, and when."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph

from dnnl_runtime.torch.geometry import Geometry
from dnnl_runtime.torch.nodes import BEGINS_SUBGRAPH, base_of, computes, is_item, traced_bytes, writes_back
from dnnl_runtime.torch.tensors import address

_MOST_NEW_BYTES = 8 << 20
_MOST_SHARED_BYTES = 4 << 10


def cut_between_updates(graph: Graph) -> None:
    """Put independent updates of inputs, such as an optimizer's, into separate subgraphs.

    Only a few new values then wait to be copied back at a time, and they are still in the cache.
    """
    updates = {base_of(node.all_input_nodes[-1]) for node in graph.nodes if writes_back(node)}
    if not updates:
        return
    places = {node: place for place, node in enumerate(graph.nodes)}
    last_reads = {
        base_of(each): places[node] for node in graph.nodes for each in node.all_input_nodes if not writes_back(node)
    }
    waiting = needed_until = 0
    for node in filter(computes, graph.nodes):
        if waiting > _MOST_NEW_BYTES and needed_until < places[node]:
            node.meta[BEGINS_SUBGRAPH], waiting = True, 0
        for each in (node, *filter(is_item, node.users)):
            waiting += traced_bytes(each) * (each in updates)
            if traced_bytes(each) > _MOST_SHARED_BYTES:
                needed_until = max(needed_until, last_reads.get(each, 0))


class InputWrites:
    """The writes of one call. A scatter updates its input in place; other new values are copied back on success."""

    def __init__(
        self, geometry: Geometry, args: Sequence[Any], inputs: Mapping[str, int], overwritten: Collection[str]
    ) -> None:
        """`inputs` has the addresses that the kernels read, and `overwritten` names the outputs of scatters."""
        self.addresses: dict[str, int] = {}
        self._in_place: list[torch.Tensor] = []
        self._targets: list[torch.Tensor] = []
        self._values: list[torch.Tensor] = []
        shared = _overlapping(geometry, inputs) if overwritten else ()
        for output, (position, name) in geometry.written.items():
            tensor = args[position]
            # `data_ptr` moves a copy-on-write tensor to new memory, which is then not the address that the kernels
            # read.
            if (
                output in overwritten
                and name not in shared
                and _may_write(tensor)
                and tensor.data_ptr() == inputs[name]
            ):
                self.addresses[output] = inputs[name]
                self._in_place.append(tensor)
                continue
            value = geometry.inputs[name].new_tensor()
            self.addresses[output] = address(value.copy_(tensor) if output in overwritten else value)
            self._targets.append(tensor)
            self._values.append(value)

    def finish(self) -> None:
        torch.autograd.graph.increment_version(self._in_place)
        with torch.no_grad():
            for target, value in zip(self._targets, self._values, strict=True):
                target.copy_(value)


def _may_write(tensor: torch.Tensor) -> bool:
    """Whether eager mode allows the write. If not, the later `copy_` raises its error."""
    return not tensor.is_inference() or torch.is_inference_mode_enabled()


def _overlapping(geometry: Geometry, addresses: Mapping[str, int]) -> set[str]:
    """Return the inputs that overlap in memory. Dynamo's guards do not notice if a later call passes such views."""
    found, end, furthest = set[str](), 0, ""
    for name in sorted(addresses.keys() & geometry.inputs.keys(), key=addresses.__getitem__):
        if (start := addresses[name]) < end:
            found.update((name, furthest))
        if (stop := start + geometry.inputs[name].port_bytes) > end:
            end, furthest = stop, name
    return found
