"""A compiled graph for an importer that owns the tensors on both sides of a call."""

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
    """The dims of one call, by name."""

    inputs: Mapping[str, Dims]
    outputs: Mapping[str, Dims]


class AddressedGraph(CompiledGraph):
    _served: tuple[PortDims, Executable, Sizes] | None = None

    @property
    def input_names(self) -> Collection[str]:
        return self._ports

    def overwritten_at(self, dims: PortDims) -> Collection[str]:
        """The outputs that are written only in part. Their memory must already hold the values of their inputs."""
        return self._serving(dims)[0].overwritten

    def run_at(self, dims: PortDims, inputs: Addresses, outputs: Addresses) -> Arrays:
        """The types must be those of the ports. Outputs with no address come back as new arrays.

        The dims are not checked again for as long as the same `dims` object comes.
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
