"""The rules for the precision in which a problem is computed. See "Types" in the manual."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS
from dnnl_runtime.problems.algorithms import COMPARISONS
from dnnl_runtime.problems.attributes import Attributes
from dnnl_runtime.problems.post_ops import BinaryOp, EltwiseOp, ExpressionOp

_NOT_NUMBERS = ("indices", "ends", "workspace", "src2", "[rows]", "[columns]", "[pointers]")
_ALWAYS_REAL = ("attention", "rnn")  # Their integers are quantized real numbers.


class Computation(Protocol):
    """The part of `Problem` that the rules below use."""

    @property
    def kind(self) -> str: ...
    @property
    def attrs(self) -> Attributes: ...
    @property
    def tensors(self) -> Mapping[str, MemoryDesc]: ...
    @property
    def arguments(self) -> Mapping[str, MemoryDesc]: ...
    @property
    def output_names(self) -> tuple[str, ...]: ...
    @property
    def result(self) -> MemoryDesc: ...
    @property
    def keeps_integers(self) -> bool: ...


def keeps_integers(problem: Computation) -> bool:
    attrs, result = problem.attrs, problem.result.dtype
    if result.is_float or attrs.scales or problem.kind in _ALWAYS_REAL:
        return False
    inputs = _input_types(problem)
    sources = [dtype for name, dtype in inputs.items() if name in problem.tensors and name != "bias"]
    if any(dtype.is_float for dtype in sources) and not any(map(_is_wide, sources)):
        return False
    if _is_wide(result) or attrs.wrap:
        return True
    if any(dtype.is_float for dtype in inputs.values()):
        return False
    # f32 rounds only integers that saturate a narrow result anyway. Exact integers are still needed if a wide input or
    # a post-op such as a remainder can make a large value small again.
    return any(map(_is_wide, inputs.values())) or any(map(_reads_last_digits, attrs.post_ops))


def real_type(problem: Computation) -> DataType:
    if problem.keeps_integers or any(desc.dtype == "f64" for desc in problem.arguments.values()):
        return DataType.f64
    # These results depend on differences between inputs, which f32 would lose for large integers.
    compares = problem.kind == "binary" and getattr(problem, "algorithm", "") in COMPARISONS
    centres = problem.kind == "softmax" or problem.kind.endswith("normalization")
    types = [dtype for name, dtype in _input_types(problem).items() if name in problem.tensors]
    needs_digits = centres or (compares and any(dtype.is_float for dtype in types))
    return DataType.f64 if needs_digits and any(map(_is_wide, types)) and not problem.attrs.scales else DataType.f32


def _input_types(problem: Computation) -> dict[str, DataType]:
    """Return the types of the inputs whose values reach the result, which excludes indices and conditions."""
    return {
        name: desc.dtype
        for name, desc in problem.arguments.items()
        if name not in problem.output_names and not name.endswith(_NOT_NUMBERS)
        if not name.startswith(("dropout", "precomputed_reductions"))
    }


def _is_wide(dtype: DataType) -> bool:
    return dtype in WIDE_INTEGERS


def _reads_last_digits(op: object) -> bool:
    if isinstance(op, ExpressionOp):
        return any(term.dtype in (*WIDE_INTEGERS, "f64") or term.op.startswith("wrapping_") for term in op.terms)
    if isinstance(op, EltwiseOp):
        return op.algorithm in ("sin", "cos") or (op.algorithm == "linear" and abs(op.beta) > 2**16)
    return isinstance(op, BinaryOp) and op.algorithm in ("fmod", "mod")
