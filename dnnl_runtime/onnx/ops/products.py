"""Matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import move_axis, narrow, reduce, swap_axes
from dnnl_runtime.graph.building.layers import matmul
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast, check_broadcasts
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts


@converts("MatMul")
def _matmul(call: Call, a: Traced, b: Traced) -> Traced:
    return matmul(a, b)


@converts("Gemm")
def _gemm(call: Call, a: Traced, b: Traced, c: Traced | None = None) -> Traced:
    check(b.rank == 2 and (a.rank == 2 or call.node.version >= 29), f"A has dims {a.shape} and B {b.shape}")
    alpha, beta, c = call["alpha"], call["beta"], c if call["beta"] else None
    a, b = swap_axes(a) if call["transA"] and a.rank > 1 else a, swap_axes(b) if call["transB"] else b
    if a.dtype.is_float and c and alpha == beta == 1:
        return matmul(a, b, c)
    if not a.dtype.is_float and (alpha % 1 or beta % 1):
        raise Unimplemented(f"alpha is {alpha} and beta {beta}; with integers, they must be whole")
    wide = a.wide_dtype if a.dtype.is_float else DataType.s64
    if not wide.is_float:
        c = c and c.wrapped(wide)
    result = matmul(a, b, dtype=wide)
    result = result if alpha == 1 else result * alpha
    if c:
        check_broadcasts("C", c.shape, result.shape)
        result = result + (c.to(wide) if beta == 1 else c.to(wide) * beta)
    return result.to(a.dtype) if wide.is_float else result.wrapped(a.dtype)


class _Term(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Traced
    labels: Sequence[str]

    def extents(self, labels: Sequence[str]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[str]) -> Traced:
        return self.value.transpose(map(self.labels.index, labels))

    def keeping(self, labels: Collection[str]) -> _Term:
        """Sum over all axes whose labels are not in `labels`."""
        summed = [axis for axis, label in enumerate(self.labels) if label not in labels]
        return _Term(reduce("Sum", self.value, summed), [label for label in self.labels if label in labels])


@converts("Einsum")
def _einsum(call: Call, *operands: Traced) -> Traced:
    equation = call["equation"].replace(" ", "")
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    is_sound = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right))
    check(is_sound and len(texts) == len(operands), f"{equation!r} is no equation for {len(operands)} operands")
    terms = [_Term(value.widened(), _labels(text, value.rank)) for text, value in zip(texts, operands, strict=True)]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    unnamed = len({label for label in every if not label.isalpha()}) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + unnamed)
    check(len(set(wanted)) == len(wanted) and set(wanted) <= set(every), f"{equation!r} has no such result")

    result, *rest = map(_diagonal, terms)
    while rest:
        result = _contract(result, rest.pop(0), {*wanted, *(label for term in rest for label in term.labels)})
    return result.keeping(wanted).ordered(wanted).to(operands[0].dtype)


def _labels(text: str, rank: int) -> list[str]:
    """Return a label for each axis. The axes of an ellipsis are numbered from the right, as in broadcasting."""
    before, dots, after = text.partition("...")
    unnamed = rank - len(before) - len(after)
    check(unnamed >= 0 if dots else not unnamed, f"the term {text!r} does not fit {rank} axes")
    return [*before, *map(str, range(unnamed, 0, -1)), *after]


def _diagonal(term: _Term) -> _Term:
    """Take the diagonal for each repeated label, as in "ii->i", so that every label occurs once."""
    value, labels = term.value, list(term.labels)
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        for _ in range(2):  # Both axes go to the end, where every (n + 1)th element is on the diagonal.
            value = move_axis(value, labels.index(repeated), value.rank - 1)
            labels.remove(repeated)
        *others, rows, columns = value.shape
        check(rows == columns, f"the label {repeated!r} stands for both {rows} and {columns} elements")
        value = narrow(value.reshape((*others, rows * rows)), len(others), 0, rows, int(rows) + 1)
        labels.append(repeated)
    return _Term(value, labels)


def _contract(a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    a, b = a.keeping({*kept, *b.labels}), b.keeping({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [each for each in shared if each in kept], [each for each in shared if each not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    depth = broadcast("the summed dims", tuple(a.extents(inner)), tuple(b.extents(inner)))

    def matrices(term: _Term, own: Sequence[str]) -> Traced:
        value = term.ordered([*batch, *own, *inner]).expand((*term.extents([*batch, *own]), *depth))
        return value.reshape((*term.extents(batch), math.prod(term.extents(own)), math.prod(depth)))

    product = op("MatMul", matrices(a, rows), matrices(b, columns), dtype=a.value.dtype, transpose_b=True)
    return _Term(product.reshape((*product.shape[:-2], *a.extents(rows), *b.extents(columns))), batch + rows + columns)
