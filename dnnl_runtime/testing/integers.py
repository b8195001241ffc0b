"""Finding the problems whose integer results must be exact, and drawing inputs large enough to test that."""

from __future__ import annotations

import numpy as np

from dnnl_runtime import problems as p
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS, DataType
from dnnl_runtime.problems.algorithms import BITWISE_ALGORITHMS, INTEGER_ALGORITHMS, WHOLE_DIVISIONS
from dnnl_runtime.testing.data import Array, Factors, any_integers, seeded

_MOVES = p.Concat | p.Copy | p.Gather | p.Pad | p.Reorder | p.Select | p.Shuffle
_ALONG_AN_AXIS = p.ArgReduction | p.Scan | p.Scatter | p.TopK
_SMALL = ("pow", "shift_left", "shift_right")  # A large second operand would make all results alike.
_POSITIONS = ("indices", "ends", "lengths", "workspace", "src2", "[rows]", "[columns]", "[pointers]")


def stays_whole(problem: p.Problem) -> bool:
    """Whether only the last step can give a fraction, so that there is exactly one correct result."""
    if getattr(problem, "algorithm", "") in BITWISE_ALGORITHMS:
        return True
    if not problem.keeps_integers or any(desc.dtype.is_float for desc in problem.arguments.values()):
        return False
    steps: list[object] = [*problem.attrs.post_ops]
    if any(getattr(op, "algorithm", "") in WHOLE_DIVISIONS for op in steps[_fits_s64(problem) :]):
        return False  # A dividend beyond s64 is divided in f64.
    match problem:
        case p.Eltwise():
            steps.append(problem.function)
        case p.Sum():
            steps += map(p.SumOp, problem.factors)
        case p.Binary() | p.Reduction() | p.Pooling() if problem.algorithm.startswith(("div", "mean", "avg")):
            return not problem.attrs.changes_values
        case p.Binary():
            steps.append(p.BinaryOp(problem.algorithm, problem.src1))
        case p.Resampling(algorithm="nearest") | p.Reduction() | p.Pooling() | p.Prelu():
            pass
        case _ if isinstance(problem, _ALONG_AN_AXIS):
            pass
        case _ if not isinstance(problem, _MOVES) and (not Factors.of(problem) or problem.kind.endswith("depthwise")):
            return False
    return all(map(_is_whole, steps))


def large_integers(problem: p.Problem, inputs: dict[str, Array]) -> dict[str, Array]:
    """Return new values of all magnitudes for the 32-bit and 64-bit inputs that must be handled exactly."""
    if (
        isinstance(problem, p.Fused | p.NonMaxSuppression)
        or not problem.keeps_integers
        or getattr(problem, "algorithm", "") in _SMALL
    ):
        return {}
    drawn = {}
    for name in inputs.keys() & (problem.tensors | problem.attrs.operands).keys():
        desc, rng = problem.arguments[name], seeded(name)
        if desc.dtype in WIDE_INTEGERS and not name.endswith(_POSITIONS) and _may_be_large(problem):
            # Fractions are computed and compared in f64, so those problems get only 32-bit values.
            dtype = desc.dtype if stays_whole(problem) else DataType(f"{desc.dtype[0]}32")
            values = any_integers(dtype, desc.dims, rng)
            shifts = np.asarray(rng.integers(0, dtype.bits, desc.dims), values.dtype)
            drawn[name] = np.asarray(values >> shifts, desc.dtype.numpy)
    return drawn


def _fits_s64(problem: p.Problem) -> bool:
    """Whether the result before the post-ops is sure to fit in s64."""
    grows = isinstance(problem, p.Eltwise) or getattr(problem, "algorithm", "") == "mul"
    is_wide = any(desc.dtype in ("s64", "u64") for name, desc in problem.tensors.items() if name != problem.result_name)
    return not grows and not is_wide


def _may_be_large(problem: p.Problem) -> bool:
    """Whether inputs may be large. Some error models expect values near 1, and a long product would overflow f64."""
    is_product = isinstance(problem, p.Reduction) and problem.algorithm == "mul"
    return not is_product and not isinstance(problem, p.Normalization | p.Softmax | p.Lrn)


def _is_whole(step: object) -> bool:
    match step:
        case p.EltwiseOp(algorithm, alpha, beta):
            is_root = algorithm == "pow" and not 0 <= beta < 64
            return algorithm in INTEGER_ALGORITHMS and not (alpha % 1 or beta % 1 or is_root)
        case p.SumOp():
            return not step.scale % 1
        case p.BinaryOp():
            return step.algorithm not in ("div", "pow")
        case p.ExpressionOp():  # Each term is rounded to its type, so a quotient is an integer again.
            return all(
                not term.dtype.is_float and term.parameter != "pow" and _is_whole(term.parameter) for term in step.terms
            )
    return True
