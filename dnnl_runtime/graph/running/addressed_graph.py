"""A compiled graph that is called with raw addresses, for an importer that owns the input and output tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.graph.running.callers import Addresses, Arrays
from dnnl_runtime.graph.running.compiled_graph import CompiledGraph
from dnnl_runtime.graph.running.executable import Executable
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.graph.sizes.variants import fits


@dataclass(frozen=True, eq=False)
class PortDims:
    """The dims of the inputs and outputs of one call, by name."""

    inputs: Mapping[str, Dims]
    outputs: Mapping[str, Dims]


class AddressedGraph(CompiledGraph):
    _served: tuple[PortDims, Executable, Sizes] | None = None

    @property
    def input_names(self) -> Collection[str]:
        return self._ports

    def overwritten_at(self, dims: PortDims) -> Collection[str]:
        """Return the outputs that are updated in place. Their memory must already hold the values of their inputs."""
        return self._serving(dims)[0].overwritten

    def run_at(self, dims: PortDims, inputs: Addresses, outputs: Addresses) -> Arrays:
        """Run on the tensors at these addresses, and return new arrays for the outputs that have no address.

        The tensors must have the types of the ports. The dims are not checked again as long as the same `dims` object
        is passed.
        """
        workspace = self._idle_workspace()
        results = workspace.caller_for(self, dims, lambda: self._serving(dims)).at_addresses(inputs, outputs)
        self._resources.idle.append(workspace)
        return results

    def _serving(self, dims: PortDims) -> tuple[Executable, Sizes]:
        if (served := self._served) and served[0] is dims:
            return served[1:]
        for name, (_, pattern) in self._ports.items():
            if not fits(dims.inputs[name], pattern):
                raise InvalidArguments(f"input {name!r} has shape {dims.inputs[name]}, expected {tuple(pattern)}")
        executable, sizes = self._variants.serving(dims.inputs)
        for name, expected in dims.outputs.items():
            if (found := sizes.of(executable.outputs[name].shape)) != expected:
                raise InvalidArguments(f"output {name!r} has shape {found}, expected {expected}")
        self._served = dims, executable, sizes
        return executable, sizes
