"""Testing a device's tensor cores with one trial matmul.

A driver may refuse their PTX. Planning compiles nothing, so it must know that in advance.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.runtime.errors import reporting
from dnnl_ocl.tensor_cores import sheets
from dnnl_runtime import DeviceError, MemoryDesc

if TYPE_CHECKING:
    from dnnl_ocl.runtime.device import OclDevice

_SIDE, _COLUMNS, _WARPS = 64, 32, 4
_COMPLAINT = re.compile(r"\b(?:error|fatal) *: *(.+)")


def probe_tensor_cores(device: OclDevice, promised: Capabilities) -> Capabilities:
    """Return the capabilities with the newest instructions and the most local memory that give a correct product."""
    levels = [level for level in (90, 80) if level <= promised.tensor_cores and promised.int64]
    memories = dict.fromkeys((promised.tensor_core_memory, min(promised.tensor_core_memory, promised.local_memory)))
    refusal = ""
    for level, memory in itertools.product(levels, memories):
        caps = replace(promised, tensor_cores=level, tensor_core_memory=memory // 1024 * 1024)
        try:
            _multiply(device, caps)
        except DeviceError as error:
            complaint = _COMPLAINT.search(str(error))
            refusal = complaint[1] if complaint else str(error).partition("\n")[0]
        else:
            return replace(caps, tensor_core_refusal=refusal)
    return replace(promised, tensor_cores=0, tensor_core_memory=0, tensor_core_refusal=refusal, resident=False)


def _multiply(device: OclDevice, caps: Capabilities) -> None:
    step = _step(caps)
    program = device.compiler.build(step.name, step.source(caps, aligned=True))
    src = (np.arange(_SIDE**2).reshape(_SIDE, _SIDE) % 11).astype(np.float16)
    dst = np.zeros((_SIDE, _COLUMNS), np.float32)
    with reporting(f"run the kernel {step.name}"):
        flags = cl.mem_flags.COPY_HOST_PTR
        operand, result = (cl.Buffer(device.context, flags, hostbuf=array) for array in (src, dst))
        kernel, size = cl.Kernel(program, step.name), (step.group_size,)
        kernel.set_args(operand, np.uint64(0), result, np.uint64(0))
        cl.enqueue_nd_range_kernel(device.transfers, kernel, size, size)
        cl.enqueue_copy(device.transfers, dst, result)
    if not np.array_equal(dst, src.astype(np.float32) @ src[:_COLUMNS].T):
        raise DeviceError("a trial product came out wrong")


def _step(caps: Capabilities) -> Step:
    src = Tensor("src", MemoryDesc((_SIDE, _SIDE), "f16"), "src")
    dst = Tensor("dst", MemoryDesc((_SIDE, _COLUMNS)), "dst", is_output=True)
    sheet = sheets.Sheet(src, _SIDE, _SIDE, along_depth=True)
    return Step(
        "probe.cl",
        (src, dst),
        Grid(dst.dims, (), 32 * _WARPS, sheets.LANES, lane_axis=1),
        {"BYTES": caps.tensor_core_memory, "TILE_M": _SIDE, **sheets.group_macros((_WARPS, 1), 1, caps)},
        headers=(
            header("terms.cl"),
            *sheets.common_source(sheet),
            sheets.product_source("multiply", sheet, sheet, _COLUMNS, caps),
        ),
    )
