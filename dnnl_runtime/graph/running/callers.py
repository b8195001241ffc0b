"""How a caller's data reaches the kernels of a compiled graph: in place, through copies, or already on the device."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Stream
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import HOST, Argument, HostStorage, Storage, address_of, bytes_at
from dnnl_runtime.errors import check
from dnnl_runtime.graph.backends.profile import observers
from dnnl_runtime.graph.running.executable import Executable
from dnnl_runtime.graph.running.parcels import Bytes, Parcel, PortForm, Staging, parcels
from dnnl_runtime.graph.sizes.layouts import concrete
from dnnl_runtime.graph.sizes.symbols import Sizes, formula, is_symbolic
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import cached_property

Arrays: TypeAlias = dict[str, NDArray[Any]]
Addresses: TypeAlias = Mapping[str, int]
"""The host address of each row-major tensor, by name."""

_MOST_UNALIGNED_BYTES = 1 << 14
_FROM_THE_START = MemoryDesc((0,), "u8")


class Caller:
    """Runs one compilation, one call at a time, at the sizes last given to `resize`."""

    def __init__(self, executable: Executable, stream: Stream) -> None:
        self._inputs, self._outputs = list(executable.inputs), list(executable.outputs)
        self._assembly, self._stream = executable.assembly, stream
        self.frame, self.complaints, self.observers = self._assembly.frame(), executable.complaints, observers()
        self.key: Hashable = None
        """The key by which the owning `Workspace` recognizes the current sizes."""
        self.state_ports = executable.state
        self.state_dims: tuple[tuple[int, ...], ...] = ()
        """The dims of each family of the state after a call at the current sizes."""
        self._state_storages: Sequence[Storage] = ()
        layouts = list(self._assembly.ports.values())[: len(self._inputs) + len(self._outputs)]
        numbers = {layout: number for number, layout in enumerate(dict.fromkeys(layouts))}
        self._layouts, self._layout_numbers = list(numbers), [numbers[layout] for layout in layouts]
        """The distinct layouts, which are few even with many ports, and each port's index among them."""

    def resize(self, sizes: Sizes) -> None:
        self.frame.resize(self._assembly.given(sizes))
        if self.state_ports:
            self.state_dims = tuple(map(sizes.of, self.state_ports.dims))

    def place_state(self, storages: Sequence[Storage]) -> None:
        """Point the state's ports at these storages for the next call. The list must not change afterwards."""
        if storages is not self._state_storages and storages != self._state_storages:
            for port, storage in enumerate(storages, len(self._layout_numbers)):
                self.frame.place_port(port, Argument(storage, _FROM_THE_START))
            self._state_storages = storages

    @cached_property
    def patterns(self) -> dict[str, Pattern]:
        """The dims of each output. A symbolic dim is named by its formula."""
        layouts = zip(self._outputs, self._layout_numbers[len(self._inputs) :], strict=True)
        return {
            name: tuple(formula(dim) if is_symbolic(dim) else dim for dim in self._layouts[number].dims)
            for name, number in layouts
        }

    def on_arrays(self, arrays: Sequence[NDArray[Any]]) -> Arrays:
        """Run on input arrays, and return the outputs as new arrays."""
        raise NotImplementedError

    def checked(self, arrays: Sequence[NDArray[Any]]) -> Arrays:
        """Like `on_arrays`, but raise for the first failed check, and leave the checks out of the results."""
        results = self.on_arrays(arrays)
        for name, complaint in self.complaints.items():
            check(results.pop(name), complaint)
        return results

    def at_addresses(self, inputs: Addresses, outputs: Addresses) -> Arrays:
        """Run on host addresses, returning new arrays for outputs without one. All types must have 8 bits or more."""
        raise NotImplementedError

    def _run(self) -> None:
        self._stream.queue.submit(self.frame.launches(), ()).wait()


class DirectCaller(Caller):
    """Lets the kernels use the caller's host memory in place. The launches hold no reference to that memory."""

    _state_addresses: Sequence[int] = ()

    def place_state(self, storages: Sequence[Storage]) -> None:
        self._state_addresses = [storage.address for storage in cast("Sequence[HostStorage]", storages)]

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        shapes = [(sizes.of(layout.dims), layout.dtype.numpy) for layout in self._layouts]
        forms = [(dims, dtype, math.prod(dims) * dtype.itemsize) for dims, dtype in shapes]
        self._results = [forms[number] for number in self._layout_numbers[len(self._inputs) :]]

    def on_arrays(self, arrays: Sequence[NDArray[Any]]) -> Arrays:
        results = [_new_array(*form) for form in self._results]
        in_use = [*map(row_major, arrays), *results]  # A copy must outlive the run.
        self.frame.lend_ports([*map(address_of, in_use), *self._state_addresses])
        self._run()
        return dict(zip(self._outputs, results, strict=True))

    def at_addresses(self, inputs: Addresses, outputs: Addresses) -> Arrays:
        forms = zip(self._outputs, self._results, strict=True)
        results = {name: _new_array(*form) for name, form in forms if name not in outputs}
        targets = [outputs[name] if name in outputs else address_of(results[name]) for name in self._outputs]
        self.frame.lend_ports([*map(inputs.__getitem__, self._inputs), *targets])
        self._run()
        return results


class CopyingCaller(Caller):
    """Copies inputs to the engine and outputs back, all in one round trip."""

    def __init__(self, executable: Executable, stream: Stream, staging: Staging) -> None:
        super().__init__(executable, stream)
        self._staging, self._sizes_of_ports = staging, list[int]()
        self._inward, self._outward = list[Parcel](), list[Parcel]()

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        forms = [
            PortForm.of(sizes.of(layout.dims), layout.dtype, isinstance(layout, MemoryDesc)) for layout in self._layouts
        ]
        self._forms = [forms[number] for number in self._layout_numbers]
        if (rooms := [form.room for form in self._forms]) != self._sizes_of_ports:
            self._sizes_of_ports = []
            self._inward, self._outward = parcels(rooms, len(self._inputs), self._stream.engine.device, self._staging)
            for parcel in (*self._inward, *self._outward):
                for port, offset in parcel.offsets.items():
                    self.frame.place_port(port, Argument(parcel.storage, _FROM_THE_START.at_offset(offset)))
            self._sizes_of_ports = rooms

    def on_arrays(self, arrays: Sequence[NDArray[Any]]) -> Arrays:
        return self._results([form.packed(array) for form, array in zip(self._forms, arrays, strict=False)], {})

    def at_addresses(self, inputs: Addresses, outputs: Addresses) -> Arrays:
        given = [bytes_at(inputs[name], form.nbytes) for form, name in zip(self._forms, self._inputs, strict=False)]
        ports = enumerate(self._outputs, len(self._inputs))
        return self._results(
            given, {n: bytes_at(outputs[name], self._forms[n].nbytes) for n, name in ports if name in outputs}
        )

    def _results(self, given: Sequence[Bytes], targets: Mapping[int, Bytes]) -> Arrays:
        writes = [(parcel.storage, parcel.filled(given)) for parcel in self._inward]
        reads = [parcel.readback(self._forms, targets) for parcel in self._outward]
        results: dict[int, NDArray[Any]] = {}
        arrived = self._stream.queue.round_trip(writes, self.frame.launches(), reads)
        for parcel, read, data in zip(self._outward, reads, arrived, strict=True):
            for port, offset in parcel.offsets.items():
                own = data[offset : offset + self._forms[port].nbytes]
                if port not in targets:
                    results[port] = self._forms[port].unpacked(own)
                elif read.out is None:
                    targets[port][...] = own
        return {name: results[port] for port, name in enumerate(self._outputs, len(self._inputs)) if port in results}


class ResidentCaller(Caller):
    """Keeps inputs and outputs on the device, as they are between the stages of a model."""

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        descs = [concrete(layout, sizes) for layout in self._layouts]
        self._descs = [descs[number] for number in self._layout_numbers]

    def on_memories(self, memories: Sequence[api.Memory]) -> dict[str, api.Memory]:
        """Run on row-major memories, and return the outputs as new row-major memories."""
        results = [api.Memory(desc, self._stream.engine) for desc in self._descs[len(memories) :]]
        for port, (memory, desc) in enumerate(zip([*memories, *results], self._descs, strict=True)):
            self.frame.place_port(port, Argument(memory.storage, desc))
        self._run()
        return dict(zip(self._outputs, results, strict=True))


def _new_array(dims: tuple[int, ...], dtype: np.dtype[Any], nbytes: int) -> NDArray[Any]:
    """Allocate an output.

    Only a large one is aligned to a cache line; for a small one that costs more than it gains.
    """
    if nbytes <= _MOST_UNALIGNED_BYTES:
        return np.empty(dims, dtype)
    return np.ndarray(dims, dtype, HOST.allocate(nbytes).data)
