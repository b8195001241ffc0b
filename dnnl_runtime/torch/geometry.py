"""The dims and strides of a subgraph's inputs and results, for one value of each of its sizes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch.fx import Node

from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import address_of
from dnnl_runtime.graph.running.addressed_graph import PortDims
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.torch.extents import evaluate_expression
from dnnl_runtime.torch.tensors import Arrangement, Form, UnreadableTensor, address, borrow
from dnnl_runtime.torch.translation import Translation, size_port_dims

_CPU = torch.device("cpu")


class _InputGeometry(NamedTuple):
    position: int
    name: str
    form: Form
    arrangement: Arrangement
    has_gaps: bool


class Geometry:
    def __init__(self, translation: Translation, values: Sequence[int]) -> None:
        sizes = dict(zip(translation.region.sizes, values, strict=True))
        number = functools.cache(lambda expression: evaluate_expression(expression, sizes))
        forms = {
            node: Form(tuple(map(number, dims)), tuple(map(number, strides)), dtype)
            for node, (dims, strides, dtype) in translation.forms.items()
        }
        region, arrangements = translation.region, translation.arrangements
        self._inputs = [
            _InputGeometry(at, node.name, forms[node], arrangements[node], not arrangements[node].fills(forms[node]))
            for at, node in enumerate(region.inputs)
        ]
        self._outputs = {node.name: arrangements[node].without_gaps(forms[node]) for node in region.outputs}
        hidden = {str(symbol): size_port_dims(sizes[symbol]) for symbol in translation.hidden_sizes}
        self._hidden = dict.fromkeys(hidden, 0)

        def stored(nodes: Sequence[Node]) -> dict[str, Dims]:
            return {node.name: arrangements[node].stored_dims(forms[node].dims) for node in nodes}

        self.dims = PortDims(stored(region.inputs) | hidden, stored(region.outputs))

    def addresses(self, args: Sequence[Any], names: Collection[str], copies: list[NDArray[Any]]) -> dict[str, int]:
        """Of the inputs that are named. One that kernels cannot read where it lies gets a copy, added to `copies`."""
        found = self._hidden.copy()
        for position, name, (dims, strides, dtype), arrangement, has_gaps in self._inputs:
            if name not in names:
                continue
            tensor = args[position]
            found[name] = address(tensor)
            if tensor.shape != dims or tensor.dtype is not dtype:
                given = f"{tensor.dtype} {tuple(tensor.shape)}"
                raise UnreadableTensor(f"{name} is {given}, but was traced as {dtype} {dims}")
            if has_gaps or tensor.stride() != strides:
                copies.append(row_major(arrangement.stored(borrow(tensor))))
                found[name] = address_of(copies[-1])
        return found

    def new_results(self) -> dict[str, torch.Tensor]:
        return {
            name: torch.empty_strided(dims, strides, dtype=dtype, device=_CPU)
            for name, (dims, strides, dtype) in self._outputs.items()
        }
