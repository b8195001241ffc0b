"""How far a correct implementation may be from the exact result, derived from its arithmetic.

Rounding errors act like independent noise, so a sum of n terms is off by about sqrt(n) roundings at the size of the sum
(Higham and Mary, "A new approach to probabilistic rounding error analysis"). Each limit here is for the worst element,
and is `HEADROOM` times the limit on the root mean square.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from dnnl_runtime import problems as p
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.layout import DataType
from dnnl_runtime.testing.data import Array, Factors, is_whole

HEADROOM = 8
F32_EPSILON = 2.0**-23
F32_TINY = 2.0**-126
F32_STEP = 2.0**-149  # The spacing of subnormal numbers.
F64_SHARE = 2.0**-27  # f64 has 29 more bits than f32. Two are given up, because the reference rounds in f64 too.
WINOGRAD_NORM = 2e-5
FPMATH_EPSILON = {"strict": 0.0, "tf32": 2.0**-10, "f16": 2.0**-10, "bf16": 2.0**-7, "any": 2.0**-7}
# These functions round at most once, and have no subtraction that could cancel.
_ARITHMETIC_FUNCTIONS = ("abs", "clip", "clip_v2", "relu", "round", "sqrt", "square")
STEP_FUNCTIONS = ("ceil", "floor", "sign", "trunc")
_RELATIVE_FUNCTIONS = ("cos", "erf", "expm1", "log1p", "sin")  # Their relative error must stay small near 0.
_MOVES = p.Concat | p.Copy | p.Gather | p.Pad | p.Reorder | p.Select | p.Shuffle | p.ShuffleBackward | p.SparseReorder
_SRC_STEP = 4 / 127  # The step of an 8-bit src in standard deviations, since a block's peak is within about 4.
_SAMPLE = 1 << 16


class Tolerance(NamedTuple):
    absolute: float = 0.0
    relative: float = 0.0

    def around(self, values: Array) -> Array:
        """Return the largest error allowed for each value. Infinities and NaN must match exactly."""
        return np.where(np.isfinite(values), self.absolute + self.relative * np.abs(values), 0)

    def times(self, share: float) -> Tolerance:
        return Tolerance(self.absolute * share, self.relative * share)


EXACT = Tolerance()
ONE_OPERATION = Tolerance(relative=2 * HEADROOM * F32_EPSILON)  # OpenCL's division may be more than 2 ulp off.
_FUNCTION = 8 * HEADROOM * F32_EPSILON


def of_function(op: p.EltwiseOp) -> Tolerance:
    """Return an eltwise function's tolerance: a few ulp of the result, or of 1 where terms may cancel."""
    if op.algorithm in STEP_FUNCTIONS:
        return EXACT
    if op.algorithm in _RELATIVE_FUNCTIONS:
        return Tolerance(F32_TINY, _FUNCTION)
    if op.algorithm in _ARITHMETIC_FUNCTIONS:
        return ONE_OPERATION
    return Tolerance(_FUNCTION * (1 + abs(op.beta)), _FUNCTION)


def of_binary(algorithm: str) -> Tolerance:
    """Return a binary algorithm's tolerance. A power may be subnormal, where it keeps few digits or none."""
    return Tolerance(F32_TINY, _FUNCTION) if algorithm == "pow" else ONE_OPERATION


def share_of(problem: p.Problem) -> float:
    """Return the factor on a problem's tolerances, which are stated for f32. It is below 1 for strict f64."""
    is_strict = problem.attrs.fpmath == problem.attrs.accumulation == "strict" and not problem.attrs.quantize_src
    rounds_inside = isinstance(problem, p.RnnPass) or (
        isinstance(problem, p.ConvolutionDepthwise) and problem.intermediate.dtype != "f64"
    )
    return F64_SHARE if problem.real_type == "f64" and is_strict and not rounds_inside else 1.0


def of_output(problem: p.Problem, name: str, inputs: Mapping[str, Array], exact: Array) -> Tolerance:
    """Return an output's tolerance before the post-ops and the rounding to its type. `inputs` are dequantized."""
    return _in_f32(problem, name, inputs, exact).times(share_of(problem))


def _in_f32(problem: p.Problem, name: str, inputs: Mapping[str, Array], exact: Array) -> Tolerance:
    if name == "diff_bias" and not isinstance(problem, p.RnnBackward):
        return _of_sum_of(inputs["diff_dst"].size // (exact.size or 1), _rms(inputs["diff_dst"]))
    if product := Factors.of(problem):
        return _of_product(problem, product, inputs, exact)
    if is_whole(problem) or isinstance(problem, _MOVES):
        is_scaled = any(problem.is_quantized(each) for each in problem.tensors if each != name)
        return ONE_OPERATION if is_scaled else EXACT
    match problem:
        case p.Pooling(algorithm="max") | p.Reduction(algorithm="max" | "min") | p.Resampling(algorithm="nearest"):
            return EXACT
        case p.Binary() if problem.attrs.scales and problem.algorithm != "pow":
            return Tolerance(_of_sum(1) * (_rms(inputs["src0"]) + _rms(inputs["src1"])), 2 * ONE_OPERATION.relative)
        case p.Binary():
            return of_binary(problem.algorithm)
        case p.Prelu():
            return ONE_OPERATION
        case p.Eltwise():
            return of_function(problem.function)
        case p.EltwiseBackward():
            return Tolerance(2 * _FUNCTION * _rms(inputs["diff_dst"]), 2 * _FUNCTION)
        case p.PreluBackward():
            return ONE_OPERATION if name == "diff_src" else _of_sum_of(problem.src.size // (exact.size or 1), 1)
        case p.Sum():
            sizes = (abs(factor) * _rms(inputs[f"srcs[{i}]"]) for i, factor in enumerate(problem.factors))
            return Tolerance(_of_sum(len(problem.srcs)) * sum(sizes))
        case p.Reduction(algorithm="sum" | "mean"):
            return _of_sum_of(
                problem.terms, _rms(inputs["src"]) / (problem.terms or 1 if problem.algorithm == "mean" else 1)
            )
        case p.Reduction():
            return Tolerance(relative=_of_sum(problem.terms) + problem.p * _FUNCTION)
        case p.Pooling():
            return Tolerance(_of_sum(problem.taps) * _rms(inputs["src"]))
        case p.PoolingBackward():
            return _of_sum_of(problem.taps, _rms(inputs["diff_dst"]))
        case p.Resampling():
            return Tolerance(_of_sum(8) * _rms(inputs["src"]))
        case p.ResamplingBackward():
            return _of_sum_of(8 * problem.diff_dst.size // (exact.size or 1) + 8, _rms(inputs["diff_dst"]))
        case p.LrnPass():
            error = (_of_sum(problem.summands) + _FUNCTION) * (1 + abs(problem.beta))
            return Tolerance(error * _rms(exact) * isinstance(problem, p.LrnBackward), error)
        case p.Softmax():
            # A subnormal probability may be rounded twice, which costs one `F32_STEP`.
            # exp turns the rounding of its argument, which may be near 16, into a relative error.
            error = _of_sum(problem.src.dims[problem.axis]) + 16 * HEADROOM * F32_EPSILON
            return Tolerance(error * _largest_scale(inputs) if problem.algorithm == "log" else F32_STEP, error)
        case p.SoftmaxBackward():
            return Tolerance(2 * _of_sum(problem.dst.dims[problem.axis]) * _rms(inputs["diff_dst"]), _FUNCTION)
        case p.Normalization():
            return _of_normalization(problem, name, inputs)
        case p.NormalizationBackward():
            if name in ("diff_scale", "diff_shift"):
                return _of_sum_of(problem.src.size // (exact.size or 1), 2)  # Random statistics give values near 2.
            members = problem.src.size // (inputs["variance"].size or 1)
            return EXACT if name == "diff_addend" else Tolerance(4 * _of_sum(members), _of_sum(members))
        case p.Dft():  # Each pass adds its error to every element, relative to the typical one.
            error = _of_sum(problem.signal_length.bit_length())
            return Tolerance(error * _rms(exact) * math.sqrt(2), error)
        case p.Random():  # The sine of an angle near pi has an absolute error, which the radius multiplies.
            return Tolerance(_FUNCTION, _FUNCTION) if problem.algorithm == "normal" else EXACT
        case p.Attention():
            return _of_attention(problem, name, inputs)
        case p.AttentionBackward():
            return _of_attention_gradient(problem, name, inputs, exact)
        case p.RnnPass():
            return _of_rnn(problem, name, inputs, exact)
    raise Unimplemented(f"there is no error model for {problem.kind}")


def of_line(op: str, count: int) -> float:
    """Return the relative error of a fused problem's reduction, softmax or norm over `count` elements."""
    return _of_sum(count) * (2 if op == "normalize" else 1) + _FUNCTION * (op == "softmax")


def _of_sum(count: int, epsilon: float = F32_EPSILON) -> float:
    return HEADROOM * epsilon * (math.sqrt(count) + 2)


def _of_sum_of(count: int, size: float) -> Tolerance:
    """Return the tolerance of a sum of `count` terms of about this size, whatever their signs."""
    return Tolerance(_of_sum(count) * math.sqrt(count) * size, _of_sum(count))


def _narrowing(problem: p.Problem) -> float:
    """Return the relative error that the fpmath mode allows on top of f32's rounding."""
    return 2 * HEADROOM * FPMATH_EPSILON[problem.attrs.fpmath]


def _epsilon(dtype: DataType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps) if dtype.is_float else 0.0  # type: ignore[no-untyped-call]


def _of_product(problem: p.Problem, product: Factors, inputs: Mapping[str, Array], exact: Array) -> Tolerance:
    left, right, count = product
    types, attrs = [problem.arguments[name].dtype for name in (left, right)], problem.attrs
    size = math.sqrt(count) * _rms(inputs[left]) * _rms(inputs[right])
    if "bias" in inputs:
        size += _rms(inputs["bias"])
    if isinstance(problem, p.ConvolutionDepthwise):  # An intermediate near a tie may round either way.
        flip = _epsilon(problem.intermediate.dtype) * _rms(exact) * 2
        return Tolerance(
            flip + (4 * _FUNCTION + _of_sum(count) + _narrowing(problem)) * max(_rms(exact), size, 1), _FUNCTION
        )
    if not any(dtype.is_float for dtype in types) and not (attrs.scales or attrs.zero_points):
        stays_integer = "bias" not in inputs and not attrs.changes_values and not problem.result.dtype.is_float
        return EXACT if stays_integer else Tolerance(_of_sum(0) * size, ONE_OPERATION.relative)
    error = _of_sum(count) + _narrowing(problem)
    if attrs.quantize_src and types[0].is_float:
        error += HEADROOM * _SRC_STEP / math.sqrt(12)
    if attrs.accumulation in ("relaxed", "any", "f16"):
        error += _of_sum(
            count,
            max(map(_epsilon, (*types, DataType.f16 if attrs.accumulation != "relaxed" else problem.result.dtype))),
        )
    if getattr(problem, "algorithm", "direct") != "direct":
        error = max(error, HEADROOM * WINOGRAD_NORM)
    return Tolerance(error * size, error * bool(attrs.scales or attrs.zero_points))


def _of_normalization(problem: p.Normalization, name: str, inputs: Mapping[str, Array]) -> Tolerance:
    src, scale = inputs["src"], _largest_scale(inputs)
    if problem.use_global_stats or not src.size:
        error = 2 * _of_sum(1)
        return Tolerance(error * (1 + _rms(src)) * scale, error)
    groups = math.prod(problem.statistics_dims(problem.src, problem.groups))
    members = (np.moveaxis(src, 1, 0) if problem.over == "batch" else src).reshape(groups, -1)
    error = 2 * _of_sum(members.shape[1])
    if name != "dst":
        return Tolerance(error * _rms(src), error)
    # The mean's error is divided by the standard deviation, which can be small if there are few values.
    deviation = math.sqrt(min(each.astype(np.float64).var() for each in members) + problem.epsilon)
    return Tolerance(error * (1 + (0 if problem.is_rms else _rms(src) / (deviation or 1))) * scale, error)


def _of_attention(problem: p.Attention, name: str, inputs: Mapping[str, Array]) -> Tolerance:
    """Return attention's tolerance. The absolute error of a score becomes a relative error of its probability.

    Probabilities may be rounded to the 16-bit type of the inputs.
    """
    _, _, keys, depth = problem.key.dims
    scores = abs(problem.scale * problem.query_scale) * math.sqrt(depth) * _rms(inputs["query"]) * _rms(inputs["key"])
    error = (_of_sum(depth) + _narrowing(problem)) * (1 + scores) + _of_sum(keys) + 2 * _epsilon(problem.value.dtype)
    return Tolerance(error, _FUNCTION) if name == "statistics" else Tolerance(error * _rms(inputs["value"]))


def _of_attention_gradient(
    problem: p.AttentionBackward, name: str, inputs: Mapping[str, Array], exact: Array
) -> Tolerance:
    """A gradient is a sum of terms, each with the error of a probability and of a dot product of diff_dst and value."""
    (_, heads, queries, depth), (_, shared, keys, width) = problem.query.dims, problem.value.dims
    scores = abs(problem.scale) * math.sqrt(depth) * _rms(inputs["query"]) * _rms(inputs["key"])
    count = keys if name == "diff_query" else queries * heads // shared
    error = (_of_sum(depth) + _narrowing(problem)) * (1 + scores) + _of_sum(width) + _of_sum(count)
    error += 2 * _epsilon(problem.value.dtype)
    return Tolerance(error * _rms(exact), error)


def _of_rnn(problem: p.RnnPass, name: str, inputs: Mapping[str, Array], exact: Array) -> Tolerance:
    """Errors accumulate over steps and layers, and the states may be rounded to the type of src_layer."""
    chain = math.sqrt(problem.steps * problem.layers + 1)
    if not problem.src_layer.dtype.is_float:  # A state near a tie may round either way.
        return Tolerance(chain * (_largest_scale(inputs, "src_layer") if problem.arguments[name].dtype.is_float else 1))
    terms = problem.weights_layer.dims[2] + problem.hidden + problem.steps * problem.batch * ("diff" in name)
    error = chain * (_of_sum(terms) + _FUNCTION + _narrowing(problem) + 2 * _epsilon(problem.src_layer.dtype))
    return Tolerance(error * max(_rms(exact), 1), error)


def _largest_scale(inputs: Mapping[str, Array], tensor: str = "src") -> float:
    return float(inputs.get(p.scales_argument(tensor), np.ones(1)).astype(np.float64).max(initial=0))


def _rms(values: Array) -> float:
    """Estimate the root mean square from the first elements, since all come from the same distribution."""
    sample = values.reshape(-1)[:_SAMPLE].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    return math.sqrt(np.mean(np.square(sample))) if sample.size else 0.0
