"""Descriptors and values for tests."""

import zlib

import numpy as np

import dnnl_runtime as dnnl


def md(dims, tag=None, dtype="f32", **layout):
    """A descriptor, with the tag first because tests vary it most."""
    return dnnl.MemoryDesc(dims, dtype, tag, **layout)


def random_array(dims, dtype="f32", seed=""):
    """Normal floats, or integers over the whole range of a type of up to 8 bits. The same seed gives the same."""
    dtype, rng = dnnl.DataType.of(dtype), np.random.default_rng(zlib.crc32(str(seed).encode()))
    if dtype.is_float:
        return np.asarray(rng.standard_normal(dims)).astype(dtype.numpy)
    count = 2 if dtype == "boolean" else 2 ** min(dtype.bits, 10)
    low = -count // 2 if dtype.startswith("s") else 0
    return np.asarray(rng.integers(low, low + count, dims)).astype(dtype.numpy)
