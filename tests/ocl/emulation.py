"""Tensor-core kernels on a CPU's OpenCL device, with their PTX instructions replaced by loops."""

import contextlib
import dataclasses
import mmap
from pathlib import Path
from unittest import mock

import numpy as np

import dnnl_runtime as dnnl
from dnnl_ocl.runtime.device import OclDevice
from dnnl_ocl.tensor_cores import attention, ptx, tiles

_STATE_BYTES = 1 << 28  # For over 400 work-groups; only the pages that they touch are ever allocated.


def pretending(engine, tensor_cores, compute_units=132, **others):
    """An engine that plans as an NVIDIA GPU would."""
    limits = {"type": "gpu", "compute_units": compute_units, "tensor_core_memory": 226 * 1024}
    caps = dataclasses.replace(engine.device.caps, tensor_cores=tensor_cores, **limits | others)
    return dnnl.Engine.from_device(OclDevice(engine.device.handle, caps=caps))


@contextlib.contextmanager
def emulated_instructions():
    state = np.frombuffer(mmap.mmap(-1, _STATE_BYTES), np.uint8)
    basics = f"#define STATE {state.ctypes.data}ul\n{Path(__file__).with_name('emulated_ptx.cl').read_text()}"
    # The copy engine's kernels have warps that go their own ways, which no work-group of a CPU can.
    copying = [tile for tile in tiles.WGMMA_TILES if not tile.streams]
    instructions = mock.patch.multiple(ptx, basics=lambda: basics, mma=_mma, wgmma=_wgmma)
    with (
        instructions,
        mock.patch.object(tiles, "WGMMA_TILES", copying),
        mock.patch.object(attention, "STREAMED_TILES", ()),
    ):
        yield


def _mma(name, left, right):
    right_word = "of_lane(column * 4 + w % 4)[4 + w / 4]"
    return f"""
INLINE void {name}(term_t *sums, const uint *a, const uint b0, const uint b1) {{
    const uint words[] = {{a[0], a[1], a[2], a[3], b0, b1}}, adds = 1;
    publish(words, 6);
    ADD_PRODUCTS(8, {32 // left.bits}, ELEMENT_{left}, word_in_registers(row, w), ELEMENT_{right}, {right_word})
}}"""


def _wgmma(name, left, right, columns, transposes_left, transposes_right):
    in_registers = transposes_left is None
    left_word = f"word_in_memory(a, {int(bool(transposes_left))}, me / 32 % 4 * 16 + row, w)"
    parameter = "const uint *a" if in_registers else "const ulong a"
    return f"""
INLINE void {name}(term_t *sums, {parameter}, const ulong b, const int adds) {{
    {"publish(a, 4);" * in_registers}
    ADD_PRODUCTS({columns}, {32 // left.bits},
                 ELEMENT_{left}, {"word_in_registers(row, w)" if in_registers else left_word},
                 ELEMENT_{right}, word_in_memory(b, {int(transposes_right)}, column, w))
}}"""
