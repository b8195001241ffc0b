"""Seeded inputs that keep results in the range where a mistake shows."""

from __future__ import annotations

import math
import zlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Convolution, Eltwise, InnerProduct, Matmul, Problem, Reorder, Softmax

Array: TypeAlias = NDArray[Any]
Product: TypeAlias = Convolution | InnerProduct | Matmul

_NONZERO_WEIGHTS = 25  # Per sum of small integers, which then fits in 8 bits most of the time.


def seeded(name: str) -> np.random.Generator:
    """A generator that gives a tensor of this name the same values in every run."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def terms(problem: Product) -> int:
    """How many products go into one element of dst."""
    return problem.flops // (2 * problem.dst.size) if problem.dst.size else 0


def random_inputs(problem: Problem) -> dict[str, Array]:
    """An array for each tensor that the problem reads, which includes dst under a sum post-op."""
    read = [name for name in problem.arguments if name not in problem.output_names]
    if problem.attrs.reads_dst:
        read.append("dst")
    return {name: _values(problem, name) for name in read}


def filled(desc: MemoryDesc, engine: Engine, values: Array) -> Memory:
    """A memory laid out on the host, so that no reorder under test takes part."""
    memory = Memory(desc, engine)
    memory.write(values)
    return memory


def _values(problem: Problem, name: str) -> Array:
    desc = problem.arguments[name]
    draw = _floats if desc.dtype.is_float else _integers
    with np.errstate(all="ignore"):
        return draw(problem, name, seeded(name)).astype(desc.dtype.numpy, copy=False).reshape(desc.dims)


def _floats(problem: Problem, name: str, rng: np.random.Generator) -> Array:
    desc = problem.arguments[name]
    if name in ("variance", "scale"):
        return rng.uniform(0.5, 1.5, desc.size)
    values = rng.standard_normal(desc.size) if desc.dtype == "f64" else rng.standard_normal(desc.size, np.float32)
    if name == "weights" and isinstance(problem, Product) and desc.dtype.bits > 8:
        values /= math.sqrt(terms(problem) or 1)  # Sums stay near 1, where activations bend.
    elif name == "src" and isinstance(problem, Eltwise | Softmax):
        values *= 3  # Reaches the flat tails.
    elif name == "src" and isinstance(problem, Reorder) and not problem.dst.dtype.is_float:
        values = np.rint(values * 400) / 4  # Some saturate, and some are ties.
    return values


def _integers(problem: Problem, name: str, rng: np.random.Generator) -> Array:
    desc = problem.arguments[name]
    # Sums over the whole range would saturate a narrow dst, or an activation, and hide any error.
    keep_small = isinstance(problem, Product) and (problem.dst.dtype.bits < 32 or bool(problem.attrs.post_ops))
    count = 2 if desc.dtype == "boolean" else 8 if keep_small else 2 ** min(desc.dtype.bits, 10)
    low = -count // 2 if desc.dtype.startswith("s") else 0
    values = rng.integers(low, low + count, desc.size, np.int16)
    if keep_small and name == "weights" and isinstance(problem, Product):
        values *= rng.random(desc.size) * terms(problem) < _NONZERO_WEIGHTS
    return values
