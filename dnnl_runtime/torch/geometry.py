"""The dims and strides of a subgraph's inputs and results, for one value of each of its sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import address_of
from dnnl_runtime.graph.running.addressed_graph import PortDims
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.torch.allocation import new_private_tensor, new_tensor
from dnnl_runtime.torch.extents import Bindings, evaluate_expression
from dnnl_runtime.torch.nodes import IS_PRIVATE
from dnnl_runtime.torch.tensors import Arrangement, Form, UnreadableTensor, address, borrow
from dnnl_runtime.torch.translation import Translation, size_port_dims, written_name


class TensorGeometry(NamedTuple):
    form: Form
    arrangement: Arrangement
    has_gaps: bool
    dense_form: Form
    """The form of a new dense tensor with the same order of axes."""
    port_dims: Dims
    port_bytes: int

    @staticmethod
    def of(traced: Form, arrangement: Arrangement, sizes: Bindings) -> TensorGeometry:
        dims, strides = (tuple([evaluate_expression(n, sizes) for n in each]) for each in (traced.dims, traced.strides))
        form, stored = Form(dims, strides, traced.dtype), arrangement.stored_dims(dims)
        nbytes = math.prod(stored) * form.dtype.itemsize
        return TensorGeometry(
            form, arrangement, not arrangement.fills(form), arrangement.without_gaps(form), stored, nbytes
        )

    def new_tensor(self) -> torch.Tensor:
        return new_tensor(self.dense_form, self.port_bytes)


class Geometry(NamedTuple):
    inputs: Mapping[str, TensorGeometry]
    """In the order of the arguments."""
    results: Mapping[str, TensorGeometry]
    written: Mapping[str, tuple[int, str]]
    """For each output that holds the new values of a mutated input, the position and the name of that input."""
    hidden_sizes: Collection[str]
    dims: PortDims
    private: Collection[str]
    """The results that only a backward pass reads."""

    def addresses(self, args: Sequence[Any], names: Collection[str], copies: list[NDArray[Any]]) -> dict[str, int]:
        """Return the addresses of the named inputs. One that kernels cannot read in place is copied into `copies`."""
        found = dict.fromkeys(self.hidden_sizes, 0)
        for tensor, (name, geometry) in zip(args, self.inputs.items(), strict=False):
            if name not in names:
                continue
            dims, strides, dtype = geometry.form
            found[name] = address(tensor)
            if tensor.shape != dims or tensor.dtype is not dtype:
                given = f"{tensor.dtype} {tuple(tensor.shape)}"
                raise UnreadableTensor(f"{name} is {given}, but was traced as {dtype} {dims}")
            if geometry.has_gaps or tensor.stride() != strides:
                copies.append(row_major(geometry.arrangement.stored(borrow(tensor))))
                found[name] = address_of(copies[-1])
        return found

    def new_results(self) -> dict[str, torch.Tensor]:
        return {
            name: (new_private_tensor if name in self.private else new_tensor)(each.dense_form, each.port_bytes)
            for name, each in self.results.items()
        }


class Geometries:
    """Computes a `Geometry` for given sizes, once for each kind of tensor.

    A growing KV cache has new sizes on every call, but its layers are alike, so hundreds of tensors share a few kinds.
    """

    def __init__(self, translation: Translation) -> None:
        region = translation.region
        self._positions = {symbol: position for position, symbol in enumerate(region.sizes)}
        self._kinds: list[_Kind] = []
        self._inputs, self._results = (
            {node.name: self._entry(translation.forms[node], translation.arrangements[node]) for node in nodes}
            for nodes in (region.inputs, region.outputs)
        )
        self._written = {written_name(n): (at, n.name) for at, n in enumerate(region.inputs) if n in region.writes}
        self._private = {node.name for node in region.outputs if IS_PRIVATE in node.meta}
        self._hidden = {str(symbol): self._positions[symbol] for symbol in translation.hidden_sizes}

    def at(self, values: Sequence[int]) -> Geometry:
        @functools.cache
        def of_kind(number: int, *own_values: int) -> TensorGeometry:
            form, arrangement, symbols = self._kinds[number]
            return TensorGeometry.of(form, arrangement, dict(zip(symbols, own_values, strict=True)))

        inputs, results = (
            {name: known or of_kind(kind, *map(values.__getitem__, at)) for name, (known, kind, at) in each.items()}
            for each in (self._inputs, self._results)
        )
        hidden = {name: size_port_dims(values[position]) for name, position in self._hidden.items()}
        input_dims, result_dims = ({name: one.port_dims for name, one in each.items()} for each in (inputs, results))
        dims = PortDims(input_dims | hidden, result_dims)
        return Geometry(inputs, results, self._written, hidden, dims, self._private)

    def _entry(self, form: Form, arrangement: Arrangement) -> tuple[TensorGeometry | None, int, list[int]]:
        """Return the geometry if it is static.

        Otherwise return the index of its kind and the positions of its sizes.
        """
        formulas = [each for each in (*form.dims, *form.strides) if not isinstance(each, int)]
        if not formulas:
            return TensorGeometry.of(form, arrangement, {}), 0, []
        own = sorted({symbol for each in formulas for symbol in each.free_symbols}, key=self._positions.__getitem__)
        renamed = {symbol: type(symbol)(f"size{number}", integer=True) for number, symbol in enumerate(own)}
        dims, strides = (
            tuple(n if isinstance(n, int) else n.xreplace(renamed) for n in each) for each in (form.dims, form.strides)
        )
        if (kind := _Kind(Form(dims, strides, form.dtype), arrangement, [*renamed.values()])) not in self._kinds:
            self._kinds.append(kind)
        return None, self._kinds.index(kind), [self._positions[symbol] for symbol in own]


class _Kind(NamedTuple):
    """The form shared by tensors that differ only in the names of their symbolic sizes."""

    form: Form
    arrangement: Arrangement
    symbols: Sequence[Any]
