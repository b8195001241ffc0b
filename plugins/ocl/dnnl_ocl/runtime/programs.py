"""Building OpenCL programs from source, with a disk cache of their binaries."""

from __future__ import annotations

import contextlib
import hashlib
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.runtime.ptx_faults import with_extremes_apart
from dnnl_ocl.tensor_cores import ptx
from dnnl_runtime import DeviceError
from dnnl_runtime.plugin import DiskCache

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_disk_cache = DiskCache("ocl-v1")
_PTX_EDITS = "edits 2"
"""Change this tag whenever the edits to the PTX change, since the cache keys edited binaries by their source."""
_OLD_DRIVER = "This driver is older than the CPU. Install a newer PoCL, such as the system package pocl-opencl-icd."


class Compiler:
    """Builds programs for one device."""

    def __init__(self, device: OclDevice, caps: Capabilities) -> None:
        self._device, handle = device, device.handle
        self._options = ["-cl-std=CL1.2", "-w"]
        if caps.exact_division:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        driver = (handle.platform.name, handle.platform.version, handle.name, handle.version, handle.driver_version)
        self._makes_ptx = "cl_nv_compiler_options" in handle.extensions.split()
        self._identity = "\n".join((*driver, *self._options, *[_PTX_EDITS] * self._makes_ptx))

    def key(self, source: str) -> bytes:
        """Return a cache key that covers the source, the build options, the device and the driver."""
        return hashlib.sha256(f"{self._identity}\n{source}".encode()).digest()

    def build(self, name: str, source: str) -> cl.Program:
        key = self.key(source)
        if binary := _disk_cache.get(key):
            with contextlib.suppress(DeviceError):  # A driver may change without changing its version.
                return self.load(name, binary)
        program = self.compile(name, source)
        with contextlib.suppress(DeviceError):
            _disk_cache.put(key, self.binary(program))
        return program

    def compile(self, name: str, source: str) -> cl.Program:
        with reporting(f"build the kernel {name} for {self._device.name}"):
            program = self._built(source)
        if not self._makes_ptx:
            return program
        edited = with_extremes_apart(ptx.finished(binary := self.binary(program)))
        return program if edited == binary else self.load(name, edited)

    def load(self, name: str, binary: bytes) -> cl.Program:
        with reporting(f"load the binary of {name} on {self._device.name}"):
            return self._built([self._device.handle], [binary])

    def binary(self, program: cl.Program) -> bytes:
        with reporting(f"export a binary from {self._device.name}"):
            return bytes(program.binaries[list(program.devices).index(self._device.handle)])

    def _built(self, *content: Any) -> cl.Program:
        """Build a program through pyopencl's low-level class.

        Some drivers write a log for every successful build, which `Program.build` turns into a warning. Filtering that
        warning would change the filters of all threads.
        """
        handle = self._device.handle
        program: Any = cl._cl._Program(self._device.context, *content)
        try:
            program._build(options=" ".join(self._options).encode(), devices=[handle])
        except cl.Error as error:
            log = program.get_build_info(handle, cl.program_build_info.LOG)
            advice = _OLD_DRIVER if "unknown target CPU" in log else ""
            raise cl.Error(f"{error}\n\n{log}{advice}") from None
        return cl.Program(program)
