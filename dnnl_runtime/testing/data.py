"""Seeded test inputs, scaled so that results stay in a range where errors are visible."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import problems as p
from dnnl_runtime.api import Engine, Memory
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc

Array: TypeAlias = NDArray[Any]

_NONZERO_WEIGHTS = 25  # The non-zero weights per integer sum, so that most sums fit in 8 bits.
_MOST_EXACT_TERMS = 1 << 14
_SUPPRESSION_SETTINGS = {"iou_threshold": 0.25, "score_threshold": 0, "limit": 20}
_EXACT_ON_INTEGERS = (p.Binary, p.Reduction, p.Reorder, p.Select)


class Factors(NamedTuple):
    """The two tensors that a matmul or convolution multiplies, and the largest number of terms in one sum."""

    left: str
    right: str
    terms: int

    @staticmethod
    def of(problem: p.Problem) -> Factors | None:
        if isinstance(problem, p.Matmul | p.GroupedMatmul | p.SparseMatmul):
            left, right = (name if name in problem.tensors else f"{name}[values]" for name in ("src", "weights"))
            return Factors(left, right, problem.src.dims[-1])
        if isinstance(problem, p.ConvolutionDepthwise):
            return Factors("src", "weights", problem.weights.dims[-3])
        if not isinstance(problem, p.ConvolutionPass | p.InnerProductPass):
            return None
        left, right = (role for role in problem.roles if role != problem.result_name)
        if left == "weights":
            left, right = right, left
        if isinstance(problem, p.ConvolutionPass) and right == "weights":
            channels = problem.ic if left == "src" else problem.oc
            return Factors(left, right, channels * math.prod(axis.kernel for axis in problem.axes))
        return Factors(left, right, problem.flops // (2 * problem.result.size or 1))


def seeded(name: str) -> np.random.Generator:
    """A generator that gives a tensor of this name the same values in every run."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def can_be_exact(problem: p.Problem) -> bool:
    """Whether small integer inputs make the problem's sums exact in f32, in any order of summation."""
    if isinstance(problem, p.Reduction):
        return problem.algorithm == "sum" and problem.terms <= _MOST_EXACT_TERMS
    product = Factors.of(problem)
    is_direct = getattr(problem, "algorithm", "direct") == "direct" and not isinstance(problem, p.ConvolutionDepthwise)
    is_strict = problem.attrs.accumulation in ("strict", "f32", "s32") and not problem.attrs.quantize_src
    return product is not None and product.terms <= _MOST_EXACT_TERMS and is_direct and is_strict


def random_inputs(problem: p.Problem, *, exact: bool = False) -> dict[str, Array]:
    """Return an array for each tensor that the problem reads. `exact` gives small integers, and power-of-2 scales."""
    read = [name for name in problem.arguments if name not in problem.output_names or name in problem.updated_names]
    with np.errstate(all="ignore"):
        inputs = {name: _typed(_draw(problem, name, exact), problem.arguments[name]) for name in read}
    for name, desc in vars(problem).items():
        if name == "dst" and isinstance(desc, SparseDesc) and "src" in inputs:
            inputs["src"] = _thinned(inputs["src"], desc.nnz, seeded(name))
        if isinstance(desc, SparseDesc) and f"{name}[columns]" in inputs:
            inputs |= {f"{name}[{part}]": indices for part, indices in _sparse_indices(desc, seeded(name)).items()}
    if problem.attrs.precomputed_reductions:
        inputs["precomputed_reductions[src]"] = _group_sums(
            inputs["src"], problem.arguments["precomputed_reductions[src]"]
        )
    return inputs


def filled(desc: MemoryDesc, engine: Engine, values: Array) -> Memory:
    """Return a memory with these values. They are laid out on the host, so no reorder under test is involved."""
    memory = Memory(desc, engine)
    memory.write(values)
    return memory


def _typed(values: Array, desc: MemoryDesc) -> Array:
    return values.astype(desc.dtype.numpy, copy=False).reshape(desc.dims)


def _draw(problem: p.Problem, name: str, exact: bool) -> Array:
    desc, rng = problem.arguments[name], seeded(name)
    if (special := _with_meaning(problem, name, rng, exact)) is not None:
        return special
    if not desc.dtype.is_float:
        return _integers(problem, name, rng)
    if exact:
        return rng.integers(1 if desc.dtype == "e8m0" else -3, 4, desc.size)
    values = rng.standard_normal(desc.size) if desc.dtype == "f64" else rng.standard_normal(desc.size, np.float32)
    return _shaped(problem, name, np.abs(values) if desc.dtype == "e8m0" else values)


def _with_meaning(problem: p.Problem, name: str, rng: np.random.Generator, exact: bool) -> Array | None:
    """Return values for an argument with constraints, such as scales, indices or lengths, or None for plain data."""
    desc, (group, _, tensor) = problem.arguments[name], name.removesuffix("]").partition("[")
    conditions = [
        list(p.operands_of(op, i))[-1] for i, op in enumerate(problem.attrs.post_ops) if isinstance(op, p.SelectOp)
    ]
    if group == "scales":
        # In RNNs and attention, the integers span their whole range, so the scale must bring them near 1.
        is_wide = not problem.quantizable[tensor].dtype.is_float and isinstance(problem, p.Rnn | p.Attention)
        scales = 2.0 ** rng.integers(-2, 2, desc.size) * (1 if exact else rng.uniform(1, 2, desc.size))
        return np.asarray(np.maximum(scales / (1 if not is_wide else 512 if "weights" in tensor else 128), 2.0**-9))
    if group == "zero_points":
        is_centred = isinstance(problem, p.Rnn | p.Attention) and problem.quantizable[tensor].dtype == "u8"
        return rng.integers(1, 4, desc.size) + 120 * (is_centred and desc.dtype.bits >= 8)
    if name == p.DROPOUT_PROBABILITY:
        return np.array([0.5 if exact else 0.3])
    if group in ("dropout", p.ROUNDING_SEED) or (name == "key" and isinstance(problem, p.Random)):
        return any_integers(desc.dtype, desc.size, rng)
    if isinstance(problem, p.NonMaxSuppression) and name in _SUPPRESSION_SETTINGS:
        return np.array([_SUPPRESSION_SETTINGS[name]])
    if name in ("variance", "scale"):
        return rng.uniform(0.5, 1.5, desc.size)
    if name == "lengths" and isinstance(problem, p.Rnn):
        return rng.integers(-1, problem.steps + 2, desc.size)
    if name == "lengths" and isinstance(problem, p.Attention):
        return rng.integers(-1, problem.key.dims[2] + 2, desc.size)
    if isinstance(problem, p.GroupedMatmul) and name == "ends":
        return _group_ends(problem, rng, may_stray=exact)
    if name == "src1" and getattr(problem, "algorithm", "").startswith("shift"):
        return rng.integers(-1, desc.dtype.bits + 2, desc.size)
    if name == "attention":
        return rng.random(desc.size)
    if name == "indices" and isinstance(problem, p.Gather | p.Scatter):
        extent = (problem.src or problem.dst).dims[problem.axis]
        return rng.integers(-extent - 1, extent + 1, desc.size)
    if isinstance(problem, p.Fused) and (extent := _gathered_extent(problem, name)):
        return rng.integers(-extent - 1, extent + 1, desc.size)
    if name == "workspace" and not desc.dtype.is_float:
        return rng.integers(0, problem.taps if isinstance(problem, p.PoolingBackward) else 2, desc.size)
    if name in ("src2", *conditions) or (name == "mask" and not desc.dtype.is_float):
        return np.asarray(rng.random(desc.size) < 0.7)
    return None


def _group_ends(problem: p.GroupedMatmul, rng: np.random.Generator, *, may_stray: bool) -> Array:
    """Return the ends of uneven groups that fill the axis, as timing needs.

    With `may_stray`, the groups stop early and some ends need clamping.
    """
    ends = np.sort(rng.integers(0, problem.extent + 1, problem.groups))
    ends[-1] = problem.extent
    if not may_stray:
        return ends
    rng = seeded(str(problem.src.dims))
    strays = rng.choice([-(2**31), -1, 0, problem.extent // 2, problem.extent + 1, 2**31 - 1], problem.groups)
    return np.where(rng.random(problem.groups) < 0.2, strays, ends * 7 // 8)


def _gathered_extent(problem: p.Fused, name: str) -> int:
    """Return the size of the axis that this source indexes in a gather, or 0 if it does not hold indices."""
    for term in (term for term in problem.terms if term.op == "gather"):
        src, indices = (problem.terms[each] for each in term.operands)
        if indices.op == "input" and name == f"srcs[{indices.parameter}]":
            return problem.extent(src.dims[term.parameter])
    return 0


def _shaped(problem: p.Problem, name: str, values: Array) -> Array:
    """Scale or transform normally distributed values into the range where the problem is most sensitive."""
    desc, product = problem.arguments[name], Factors.of(problem)
    if product and name == product.right and desc.dtype.bits > 8:
        return values / math.sqrt(product.terms or 1)  # Keep sums near 1, where activations are non-linear.
    if isinstance(problem, p.RnnPass) and name in ("weights_layer", "weights_iter", "weights_projection"):
        return values / math.sqrt(desc.dims[2])
    if name == "src" and isinstance(problem, p.Eltwise | p.EltwiseBackward | p.Softmax):
        return values * 3  # Reaches the flat tails.
    if name == "src" and isinstance(problem, p.Reorder) and not problem.dst.dtype.is_float:
        return np.asarray(np.rint(values * 400) / 4)  # Some saturate, and some are ties.
    if isinstance(problem, p.Reduction) and problem.algorithm == "mul":
        return np.asarray(np.sign(values) * np.exp(np.roll(values, 1) / math.sqrt(problem.terms or 1)))
    if isinstance(problem, p.Scan) and problem.algorithm == "mul":
        return np.asarray(np.sign(values) * np.exp(np.roll(values, 1) / math.sqrt(desc.dims[problem.axis] or 1)))
    if isinstance(problem, p.ArgReduction | p.NonMaxSuppression | p.TopK):
        return _with_ties(values, seeded("ties"))
    if name == "dst" and isinstance(problem, p.SoftmaxBackward) and desc.size:
        logits = values.reshape(desc.dims) - np.logaddexp.reduce(values.reshape(desc.dims), problem.axis, keepdims=True)
        return np.asarray(logits if problem.algorithm == "log" else np.exp(logits))
    if name == "statistics" and isinstance(problem, p.AttentionBackward):
        return values / 4 + math.log(problem.key.dims[2] + 1)  # A query's probabilities then sum to about 1.
    if name == "mask":
        return np.where(np.roll(values, 1) > 0.5, -np.inf, values)
    return values


def _with_ties(values: Array, rng: np.random.Generator) -> Array:
    """Round half of the values, which gives ties and both signed zeros, and make a few infinite or NaN."""
    specials = rng.choice([np.inf, -np.inf, np.nan, -np.nan], values.size)
    tied = np.where(rng.random(values.size) < 0.5, np.rint(values), values)
    return np.where(rng.random(values.size) * values.size < min(values.size / 16, 6), specials, tied)


def _integers(problem: p.Problem, name: str, rng: np.random.Generator) -> Array:
    desc, product = problem.arguments[name], Factors.of(problem)
    if isinstance(problem, p.Reduction) and problem.algorithm == "mul" and problem.attrs.changes_values:
        # Attributes work in f32, which a product of many integers would overflow.
        signs = rng.choice((-1, 1) if desc.dtype.startswith("s") else (1,), desc.size)
        return np.asarray(signs * np.where(rng.random(desc.size) * problem.terms < 3, 3, 1))
    if desc.dtype.bits > 8 and isinstance(problem, _EXACT_ON_INTEGERS) and "[" not in name:
        # Cover all magnitudes, including some that no float holds exactly and some whose sum overflows.
        values = any_integers(desc.dtype, desc.size, rng)
        shifts = rng.integers(0, desc.dtype.bits, desc.size) if is_whole(problem) else desc.dtype.bits - 10
        return np.asarray(values >> np.asarray(shifts, values.dtype))
    # Sums over the whole range would saturate a narrow dst, or an activation, and hide any error.
    keep_small = product and (problem.result.dtype != "s32" or problem.attrs.changes_values)
    count = 2 if desc.dtype == "boolean" else 8 if keep_small else 2 ** min(desc.dtype.bits, 10)
    low = -count // 2 if desc.dtype.startswith("s") else 0
    values = rng.integers(low, low + count, desc.size, np.int16)
    if isinstance(problem, p.Scan) and problem.algorithm == "mul":
        values |= 1  # Even factors would soon wrap every product to 0.
    if product and keep_small and name == product.right:
        values *= rng.random(desc.size) * product.terms < _NONZERO_WEIGHTS
    return values


def any_integers(dtype: DataType, dims: int | tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw integers from the whole range of `dtype`, as a 64-bit array."""
    low, high = dtype.bounds
    return np.asarray(rng.integers(low, high + 1, dims, np.uint64 if dtype == "u64" else np.int64))


def is_whole(problem: p.Problem) -> bool:
    """Whether the problem maps integers to integers without dividing, so that the result must be exact."""
    if not isinstance(problem, _EXACT_ON_INTEGERS):
        return False
    divides = getattr(problem, "algorithm", "") in ("div", "mean", "pow")
    are_integers = not any(desc.dtype.is_float for desc in problem.tensors.values())
    return are_integers and not divides and not problem.attrs.changes_values


def _thinned(dense: Array, room: int, rng: np.random.Generator) -> Array:
    """Zero at least a third of the elements, so that at most `room` are left."""
    is_kept = rng.permutation(dense.size).reshape(dense.shape) < min(room, dense.size * 2 // 3)
    return np.where(is_kept, dense, np.zeros_like(dense))


def _sparse_indices(desc: SparseDesc, rng: np.random.Generator) -> dict[str, Array]:
    height, width = desc.dims
    rows, columns = np.divmod(
        np.sort(rng.choice(height * width, desc.nnz, replace=desc.nnz > height * width)), width or 1
    )
    indices = {"rows": rows, "columns": columns, "pointers": np.searchsorted(rows, np.arange(height + 1))}
    return {part: values.astype(np.int32) for part, values in indices.items() if part in desc.parts}


def _group_sums(values: Array, desc: MemoryDesc) -> Array:
    split = [n for count, extent in zip(desc.dims, values.shape, strict=True) for n in (count, extent // (count or 1))]
    return np.asarray(values.reshape(split).sum(tuple(range(1, len(split), 2)), np.int32))
