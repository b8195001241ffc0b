"""A compiled graph that is one stage of a model, and hands its results to the next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Engine
from dnnl_runtime.errors import check
from dnnl_runtime.graph.running.callers import ResidentCaller
from dnnl_runtime.graph.running.compiled_graph import CompiledGraph
from dnnl_runtime.graph.running.state_store import StateStore
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.layout import MemoryDesc


class Held:
    """A read-only tensor that passes between stages. It is copied between host and engine at most once."""

    __slots__ = ("_array", "_memory", "form", "is_new", "pattern")

    def __init__(self, data: NDArray[Any] | api.Memory, pattern: Pattern | None = None, is_new: bool = False) -> None:
        """`pattern` hints at which dims are likely to change between calls; it need not be accurate.

        `is_new` means that this call of the model made the tensor, so the caller may have it without a copy.
        """
        self.is_new = is_new
        self._array: NDArray[Any] | None
        self._memory: api.Memory | None
        if isinstance(data, np.ndarray):
            self._array, self._memory, self.form = data, None, (data.shape, data.dtype)
        else:
            self._array, self._memory, self.form = None, data, (data.desc.dims, data.desc.dtype.numpy)
        self.pattern = self.form[0] if pattern is None else pattern

    @property
    def array(self) -> NDArray[Any]:
        if self._array is None:
            self._array = cast("api.Memory", self._memory).numpy()
        return self._array

    def memory_on(self, engine: Engine) -> api.Memory:
        if self._memory is None:
            memory = api.Memory(MemoryDesc(*self.form), engine)
            memory.write(self.array)
            self._memory = memory
        return self._memory


class StageGraph(CompiledGraph):
    def compile_for(self, dims: Mapping[Any, Dims]) -> None:
        """Compile now if a run would have to. `dims` covers the inputs and `numbers`, and must fit their patterns."""
        self._variants.serving(dims)

    def run(
        self,
        key: Hashable,
        dims: Mapping[Any, Dims],
        inputs: Sequence[Held],
        *,
        stays: bool,
        store: StateStore | None = None,
    ) -> dict[str, Held]:
        """Run the stage. Equal keys must mean equal `dims`.

        With `stays`, which must be the same in every run, the results stay on the device.
        """
        workspace = self._idle_workspace()
        caller = workspace.caller_for(self, key, lambda: self._runnable(dims), is_resident=stays)
        results: dict[str, Any]
        if stays:
            results = cast(ResidentCaller, caller).on_memories([each.memory_on(self.engine) for each in inputs])
            for name, complaint in caller.complaints.items():
                check(results.pop(name).numpy(), complaint)
        else:
            arrays = [each.array for each in inputs]
            results = store.run(caller, lambda: caller.checked(arrays)) if store else caller.checked(arrays)
        self._resources.idle.append(workspace)
        return {name: Held(result, caller.patterns[name], True) for name, result in results.items()}
