"""IO binding: inputs and outputs that stay attached to a session between runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.device.host import bytes_at
from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, suggest
from dnnl_runtime.layout import MemoryDesc, integer
from dnnl_runtime.onnx.session.values import as_ort_value, check_fits, is_ort_value
from dnnl_runtime.onnx.types import dtype_of


class IOBinding:
    """The object from `InferenceSession.io_binding`. Each run rereads the bound inputs, and fills bound buffers."""

    def __init__(self, input_names: Collection[str], output_names: Collection[str]) -> None:
        self._input_names, self._output_names = input_names, output_names
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, Any] = {}
        """For each bound output, the caller's OrtValue, or None if each run allocates it."""
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        _check_name("input", name, self._input_names)
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_cpu_input(name, _array_at(name, device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Bind an output. Without `buffer_ptr`, each run allocates it in host memory, whichever device is named."""
        if buffer_ptr is None:
            self._bind_buffer(name, None)
        else:
            self._bind_buffer(name, as_ort_value(_array_at(name, device_type, element_type, shape, buffer_ptr)))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        check(is_ort_value(ortvalue), f"output {name!r} is bound to a {type(ortvalue).__name__}, expected an OrtValue")
        self._bind_buffer(name, ortvalue)

    def get_outputs(self) -> list[Any]:
        """Return the outputs as OrtValues, in the order in which they were bound."""
        return [self._result(name) if own is None else own for name, own in self._buffers.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = (each.numpy() for each in self.get_outputs())
        return [each if each is None else each.copy() for each in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Do nothing, since all bound memory is host memory."""

    def synchronize_outputs(self) -> None:
        """Do nothing, since a run returns only when its outputs are written."""

    def run_by(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        """Call `run` on the bound inputs, and store its results. No buffer is written unless all results fit."""
        check(self._buffers, "no output is bound")
        results = dict(zip(self._buffers, run(list(self._buffers), self._inputs), strict=True))
        buffers = {name: buffer for name, buffer in self._buffers.items() if buffer is not None}
        for name, buffer in buffers.items():
            check(isinstance(results[name], np.ndarray), f"output {name!r} is no tensor, so it cannot have a buffer")
            check_fits(f"the buffer of output {name!r}", results[name], buffer.numpy())
        for name, buffer in buffers.items():
            if (result := results.pop(name)).size:
                buffer.update_inplace(result)
        self._results = results

    def _bind_buffer(self, name: str, buffer: Any) -> None:
        _check_name("output", name, self._output_names)
        self._buffers[name] = buffer

    def _result(self, name: str) -> Any:
        check(name in self._results, f"output {name!r} has no value before run_with_iobinding")
        return as_ort_value(self._results[name])


def _check_name(what: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise InvalidArguments(f"the model has no {what} {name!r}{suggest(str(name), names)}")


def _array_at(name: str, device: str, element_type: Any, shape: Sequence[int] | None, address: int) -> NDArray[Any]:
    """View the memory at an address as an array. `element_type` is a NumPy type or ONNX's number for a type."""
    if device != "cpu":
        raise Unimplemented(f"the buffer of {name!r} lies on {device!r}, and only host memory can be bound")
    if element_type is None or shape is None:
        raise InvalidArguments(f"the buffer of {name!r} needs its element_type and its shape")
    dtype = dtype_of(element_type).numpy if isinstance(element_type, int) else np.dtype(element_type)
    desc = MemoryDesc(tuple(shape), dtype)
    if desc.dtype.bits < 8:
        raise Unimplemented(f"the buffer of {name!r} holds {desc.dtype}, and only whole bytes can be bound")
    count = math.prod(desc.dims)
    check(integer("buffer_ptr", address) > 0 or not count, f"the buffer of {name!r} has the address {address}")
    return bytes_at(int(address), count * dtype.itemsize).view(dtype).reshape(desc.dims)
