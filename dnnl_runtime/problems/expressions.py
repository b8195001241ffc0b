"""Validation of the pointwise expressions that post-ops and attention accept."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence

from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems.algorithms import INTEGER_ALGORITHMS, binary_algorithm, eltwise_parameters
from dnnl_runtime.problems.post_ops import EltwiseOp
from dnnl_runtime.problems.terms import POINTWISE_OPS, Term

MAX_TERMS = 128  # Compilers walk a formula recursively, so its depth must be bounded.
_OPERAND_COUNTS = {"input": 0, "index": 0, "eltwise": 1, "binary": 2, "select": 3, "convert": 1}


def checked_terms(terms: Iterable[Term], operands: Sequence[MemoryDesc], rank: int = 0) -> tuple[Term, ...]:
    """Validate the terms, and return them with canonical types and algorithm names.

    "index" terms may refer to the axes below `rank`, so the default of 0 forbids them.
    """
    check(isinstance(terms, Iterable), f"the terms are {terms!r}, expected a list")
    checked: list[Term] = []
    for position, term in enumerate(terms):
        try:
            checked.append(_checked(term, checked, operands, rank))
        except InvalidArguments as error:
            raise InvalidArguments(f"term {position}: {error}") from None
    check(1 <= len(checked) <= MAX_TERMS, f"there are {len(checked)} terms, expected 1 to {MAX_TERMS}")
    return tuple(checked)


def _checked(term: Term, earlier: Sequence[Term], operands: Sequence[MemoryDesc], rank: int) -> Term:
    check(isinstance(term, Term), f"it is {term!r}, expected a Term")
    op = choose("op", term.op, ("input", *["index"] * bool(rank), *POINTWISE_OPS))
    count, dtype = _OPERAND_COUNTS[op.removeprefix("wrapping_")], DataType.of(term.dtype)
    fits = isinstance(term.operands, tuple | list) and len(term.operands) == count
    check(
        fits and all(_is_below(each, len(earlier)) for each in term.operands),
        f"the operands are {term.operands!r}, and {op} takes the positions of {count} earlier terms",
    )
    dtypes = [earlier[each].dtype for each in term.operands]
    parameter: int | str | EltwiseOp | None = None
    if op == "input":
        check(_is_below(term.parameter, len(operands) + 1), f"input {term.parameter!r} is none of 0 to {len(operands)}")
        parameter = int(term.parameter)
        own = operands[parameter - 1].dtype if parameter else dtype
        check(own == dtype, f"it is {dtype}, but input {parameter} is {own}")
    elif op == "index":
        check(_is_below(term.parameter, rank), f"axis {term.parameter!r} is none of 0 to {rank - 1}")
        parameter = int(term.parameter)
    elif op == "eltwise":
        check(isinstance(term.parameter, EltwiseOp), f"it has {term.parameter!r}, expected a result of post.eltwise")
        parameter = EltwiseOp(*eltwise_parameters(**vars(term.parameter)))
        is_allowed = dtypes[0].is_float or parameter.algorithm in INTEGER_ALGORITHMS
        check(is_allowed, f"its operand is {dtypes[0]}, and {parameter.algorithm} takes only floats")
    elif op.endswith("binary"):
        parameter = binary_algorithm(term.parameter)
    if op.startswith("wrapping_"):
        check(not dtype.is_float and dtype != "boolean", f"it is {dtype}, and only integers wrap")
    if op == "wrapping_binary":
        can_wrap = parameter in ("add", "sub", "mul") and not any(each.is_float for each in dtypes)
        check(can_wrap, f"it is {parameter} of {' and '.join(dtypes)}; only add, sub and mul of integers can wrap")
    return Term(op, tuple(map(int, term.operands)), dtype, parameter)


def _is_below(number: object, end: int) -> bool:
    return isinstance(number, numbers.Integral) and 0 <= int(number) < end
