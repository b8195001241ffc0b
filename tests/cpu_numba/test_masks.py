"""Masks that are partly known while compiling, which tempt LLVM to touch the lanes that are off."""

import ctypes
import itertools

import numpy as np
import pytest

from dnnl_cpu_numba import isa
from dnnl_cpu_numba.ir import Affine, Builder, Pointer, Vector
from dnnl_cpu_numba.runtime.jit import Library
from dnnl_runtime.testing.guarded import _fenced

HOSTS = list(dict.fromkeys(isa._host_isa("the cap", cap) for cap in ("SSE41", "AVX2", "AVX512_CORE")))
ELEMENTS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "float": np.float32, "double": np.float64}


def patterns(lanes):
    edges = sorted({0, 1, lanes // 2 - 1, lanes // 2, lanes // 2 + 1, lanes - 1, lanes})
    runs = [[start <= lane < stop for lane in range(lanes)] for start, stop in itertools.combinations(edges, 2)]
    return [*runs, [lane in (0, lanes - 1) for lane in range(lanes)]]


def swap(name, instructions, element, pattern, is_conditional):
    """Exchanges the lanes of the pattern between two vectors; the second gets zeros in the others."""
    v = Builder(name, ["ptr %masked", "ptr %whole", "i64 %on"], instructions)
    masked, whole = Pointer(v, "%masked", element), Pointer(v, "%whole", element)
    mask = Vector.constant(v, pattern, "i32") > 0
    if is_conditional:
        mask &= (v.whole(Affine.of(v, "%on"), "i32", 1) > 0).shuffle([0] * v.lanes)
    incoming = whole.load()
    whole.store(masked.load_where(mask))
    masked.store_where(incoming, mask)
    return v


@pytest.mark.parametrize("is_conditional", [False, True], ids=["constant", "conditional"])
@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("instructions", HOSTS, ids=str)
def test_lanes_that_are_off_are_not_touched(instructions, element, is_conditional):
    masks, dtype = patterns(instructions.lanes), np.dtype(ELEMENTS[element])
    library = Library.of([swap(f"swap{n}", instructions, element, m, is_conditional) for n, m in enumerate(masks)])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    for (pattern, address), fence in itertools.product(zip(masks, library.addresses, strict=True), ("start", "end")):
        first, last = np.flatnonzero(pattern)[[0, -1]].tolist()
        inside, lanes = slice(first, last + 1), np.arange(1, instructions.lanes + 1)
        masked, whole = _fenced((last + 1 - first) * dtype.itemsize, fence).view(dtype), -lanes.astype(dtype)
        masked[:] = lanes[inside]
        signature(address)(masked.ctypes.data - first * dtype.itemsize, whole.ctypes.data, 1)
        np.testing.assert_array_equal(whole, np.where(pattern, lanes, 0))
        np.testing.assert_array_equal(masked, np.where(pattern, -lanes, lanes)[inside])


def divide(name, instructions, element, operation, count):
    """Of the first `count` lanes, in place, with zeros in the others."""
    v = Builder(name, ["ptr %a", "ptr %b"], instructions)
    a, b = Pointer(v, "%a", element), Pointer(v, "%b", element)
    a.store(operation(a.load(count), b.load(count)).where(v.first_lanes(count), 0))
    return v


@pytest.mark.parametrize(("operation", "oracle"), [(Vector.__truediv__, np.divide), (Vector.fmod, np.fmod)])
@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize("instructions", HOSTS, ids=str)
def test_a_mask_clears_the_lanes_that_divide_zero_by_zero(instructions, element, operation, oracle):
    counts, lanes = range(1, instructions.lanes), np.arange(instructions.lanes, dtype=ELEMENTS[element])
    library = Library.of([divide(f"divide{count}", instructions, element, operation, count) for count in counts])
    for count, address in zip(counts, library.addresses, strict=True):
        a, b = lanes + 7, lanes + 2
        expected = np.where(lanes < count, oracle(a, b), 0)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)(a.ctypes.data, b.ctypes.data)
        np.testing.assert_array_equal(a, expected)
