"""Terms: several primitives in a row, written as plain data so that one kernel can compute them all.

An expression is a tuple of terms, in which each refers to earlier ones by position. `relu(a - b)` is

    Term("input", (), f32, 0), Term("input", (), f32, 1), Term("binary", (0, 1), f32, "sub"),
    Term("eltwise", (2,), f32, EltwiseOp("relu", 0, 0))
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_runtime.layout import DataType

POINTWISE_OPS = ("eltwise", "binary", "wrapping_binary", "select", "convert", "wrapping_convert")


class DimOf(NamedTuple):
    """A size that is known only at execution, when it is read from a dim of an argument."""

    argument: str
    axis: int


Extent: TypeAlias = int | DimOf


class Term(NamedTuple):
    """One operation of an expression. Its value is what the matching primitive would store in a dst of `dtype`.

    That includes the rounding. `operands` holds the positions of earlier terms.

    | op | operands | parameter |
    |---|---|---|
    | "input" | | The number of the source |
    | "index" | | An axis; each element is its own position on that axis |
    | "eltwise" | src | An `EltwiseOp` |
    | "binary", "wrapping_binary" | src0, src1 | The algorithm |
    | "select" | src0, src1 and the condition | |
    | "convert", "wrapping_convert" | src | |

    Operands broadcast as in NumPy. `Fused` has further ops, which move or combine elements.
    """

    op: str
    operands: tuple[int, ...]
    dtype: DataType
    parameter: Any = None
    dims: tuple[Extent, ...] = ()
    """The dims of the result. An expression with only pointwise terms needs none."""

    @property
    def name(self) -> str:
        if self.op == "reduce":
            return f"reduce_{self.parameter.algorithm}"
        return str(self.parameter) if self.op in ("eltwise", "binary", "wrapping_binary") else self.op


def summary(terms: Sequence[Term]) -> str:
    """Join the names of the computed terms, as in "sub+relu"."""
    return "+".join(term.name for term in terms if term.op != "input")
