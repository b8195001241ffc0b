"""Finding the devices of the installed drivers, and reading what each can do."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import pyopencl as cl

from dnnl_ocl.capabilities import DEVICE_TYPES, Capabilities
from dnnl_runtime import DeviceError, InvalidArguments

MASK_VARIABLE = "DNNL_OCL_MASK"
_KIB_FOR_A_GROUP = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_ADVICE = (
    "no OpenCL 1.2 device was found; install your device's OpenCL driver, or PoCL to run on the CPU:"
    " `pip install pocl-binary-distribution` (x86-64 Linux), or the system package pocl-opencl-icd"
)


def find_handles() -> list[cl.Device]:
    """Return each usable device once: GPUs first, then accelerators, then CPUs."""
    platforms: list[cl.Platform] = []
    with contextlib.suppress(cl.Error):  # With no driver at all, the loader fails rather than list none.
        platforms = list(cl.get_platforms())
    if not (handles := distinct_devices(platforms)):
        unfit = (f"{each.name} {shortcoming(each)}" for platform in platforms for each in _devices(platform))
        raise DeviceError("; ".join((_ADVICE, *unfit)))
    return sorted(handles, key=lambda handle: DEVICE_TYPES.index(device_type(handle)))


def distinct_devices(platforms: Iterable[cl.Platform]) -> list[cl.Device]:
    """Return the usable devices without duplicates. If two drivers offer the same device, the newer one is used."""
    found: dict[Hashable, cl.Device] = {}
    for platform in platforms:
        twins: collections.Counter[Hashable] = collections.Counter()
        for handle in itertools.filterfalse(shortcoming, _devices(platform)):
            # Each version of a driver names the CPU differently, so CPUs are not compared by name.
            model = (platform.name, "cpu" if device_type(handle) == "cpu" else handle.name)
            twins[model] += 1
            rival = found.setdefault((model, twins[model]), handle)
            if _numbers(handle.driver_version) > _numbers(rival.driver_version):
                found[model, twins[model]] = handle
    return list(found.values())


def shortcoming(handle: cl.Device) -> str | None:
    """Return why the kernels cannot run on this device, or None if they can."""
    needs = {
        "is not available": handle.available,
        "has no compiler": handle.compiler_available,
        "lacks OpenCL C 1.2": _numbers(handle.opencl_c_version) >= (1, 2),
        "has no infinity or NaN": handle.single_fp_config & cl.device_fp_config.INF_NAN,
        "has another byte order than the host": bool(handle.endian_little) == (sys.byteorder == "little"),
    }
    return next((complaint for complaint, is_met in needs.items() if not is_met), None)


def device_type(handle: cl.Device) -> str:
    return "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "accelerator"


def read_capabilities(handle: cl.Device) -> Capabilities:
    """Return the capabilities that the driver reports, restricted by `DNNL_OCL_MASK`."""
    extensions = tuple(sorted(handle.extensions.split()))
    work_group_size = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
    caps = Capabilities(
        type=device_type(handle),
        compute_units=handle.max_compute_units,
        vector_width=handle.native_vector_width_float,
        work_group_size=work_group_size,
        kernel_group_size=work_group_size,
        parameter_bytes=handle.max_parameter_size,
        local_memory=handle.local_mem_size,
        global_memory=handle.global_mem_size,
        max_allocation=handle.max_mem_alloc_size,
        int64=handle.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions,
        svm=_numbers(handle.version) >= (2, 0) and bool(handle.svm_capabilities),
        out_of_order=bool(handle.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE),
        exact_division=bool(handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        extensions=extensions,
        **_tensor_cores(handle, extensions),
    )
    try:
        return caps.masked(os.environ.get(MASK_VARIABLE, ""))
    except InvalidArguments as error:
        raise InvalidArguments(f"{MASK_VARIABLE}: {error}") from None


def _tensor_cores(handle: cl.Device, extensions: Collection[str]) -> dict[str, Any]:
    """Return the capabilities that follow from an NVIDIA architecture. `probe_tensor_cores` checks them later."""
    if "cl_nv_device_attribute_query" not in extensions:
        return {}
    architecture = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
    if architecture < 80:
        return {}
    memory = (_KIB_FOR_A_GROUP.get(architecture, 99) - 1) * 1024  # The driver adds a few bytes of its own.
    return {"tensor_cores": 90 if architecture == 90 else 80, "tensor_core_memory": memory, "resident": True}


def _devices(platform: cl.Platform) -> list[cl.Device]:
    try:
        return [each for each in platform.get_devices() if each.opencl_c_version]  # OpenCL 1.0 fails the query.
    except cl.Error:  # A driver whose hardware is gone must not hide the others.
        return []


def _numbers(version: str) -> tuple[int, ...]:
    """Return the first dotted number in a version string, as a tuple."""
    match = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()
