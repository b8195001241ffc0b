"""The limits of u64 in composed primitives. `Exact` computes in s64, so u64 problems that need it are declined."""

from __future__ import annotations

from dnnl_runtime import problems as p
from dnnl_runtime.dispatch import require
from dnnl_runtime.problems.algorithms import BITWISE_ALGORITHMS

_WITHOUT_ARITHMETIC = (
    *(p.ArgReduction, p.Concat, p.Copy, p.Fused, p.Gather, p.Pad, p.Reorder, p.Select, p.Shuffle, p.TopK),
)


def has_u64(problem: p.Problem) -> bool:
    return any(desc.dtype == "u64" for desc in problem.arguments.values())


def require_exact_in_u64(problem: p.Problem) -> None:
    """Decline a u64 problem if one of its values might not fit the kind in which it would be computed."""
    attrs, algorithm = problem.attrs, getattr(problem, "algorithm", "")
    is_exact = problem.keeps_integers
    require(not attrs.zero_points and not (is_exact and attrs.changes_values), "has no exact attributes for u64")
    if attrs.wrap or isinstance(problem, (*_WITHOUT_ARITHMETIC, p.Scan, p.Scatter)) or algorithm in BITWISE_ALGORITHMS:
        return
    sources = [desc.dtype for name, desc in problem.tensors.items() if name not in problem.output_names]
    is_real = any(dtype.is_float for dtype in sources) or algorithm in ("div", "pow", "mean")
    if is_real or not isinstance(problem, p.Binary | p.Reduction):
        require(not is_exact, f"has no exact {f'{problem.kind} {algorithm}'.strip()} with u64")
        require(is_real or "bias" not in problem.tensors, "adds no integer bias with u64")
        return
    require(not any(dtype.bounds[0] for dtype in sources), "mixes u64 with signed integers only where it wraps")
    can_overflow = algorithm in ("add", "sub", "mul", "sum")
    fits = problem.result.dtype == "u64" and not attrs.changes_values
    require(fits or not can_overflow, f"keeps a {algorithm} of u64 only in u64, without attributes")
