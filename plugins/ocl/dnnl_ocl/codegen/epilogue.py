"""Generating formulas as functions for hand-written kernels.

The main use is the epilogue, which applies the post-ops in registers, so that a result is rounded only once, to dst.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from dnnl_ocl.codegen.formula_values import ENABLE_F64, Binding, Spot, Values, lane_of
from dnnl_ocl.codegen.tensors import identifier
from dnnl_runtime.plugin import PostOp, SumOp, formula, operands_of, post_op_formula

_LANE = cast(formula.Index, formula.var("lane", 2))  # Leaves that depend on it are vectors, whatever its extent.


def vector(expression: str) -> formula.Value:
    """Wrap a C expression of type `floatv` as a leaf of a formula."""
    return formula.leaf(expression, _LANE)


def epilogue_formula(post_ops: Sequence[PostOp], tensors: Collection[str]) -> formula.Value:
    """Return the epilogue as a formula of the vector `x` at the point `at`.

    Besides the post-ops, it applies any bias, scales and dst zero point whose name is in `tensors`.
    """

    def load(name: str) -> formula.Value:
        return vector(f"load_{identifier(name)}(args, at)")

    def given(name: str, otherwise: int) -> formula.Number:
        return load(name) if name in tensors else otherwise

    x = vector("x") * given("scales_src", 1) * given("scales_weights", 1) + given("bias", 0)
    names = (["dst"] if isinstance(op, SumOp) else operands_of(op, position) for position, op in enumerate(post_ops))
    x = post_op_formula(post_ops, x, [list(map(load, own)) for own in names])
    return x / given("scales_dst", 1) + given("zero_points_dst", 0)


class _OverLeaves(Values):
    def compute(self, node: formula.Node, spot: Spot) -> str:
        """Emit `x + old * scale`, as in a sum post-op, as one expression, so that the compiler may use an FMA."""
        term = node.args[1] if (node.op, node.kind) == ("add", "f32") else None
        if not (term and term.op == "mul" and term.args[1].op == "constant"):
            return super().compute(node, spot)
        is_vector = lane_of(node, spot) is not None
        x, old, scale = (self.operand(each, spot, is_vector) for each in (node.args[0], *term.args))
        return self.let(self.wide("float", is_vector), f"{x} + {old} * {scale}")

    def reduce(self, node: formula.Node, spots: Sequence[Spot]) -> Sequence[str]:
        raise TypeError("a formula over leaves has no reductions")


def function_source(
    signature: str, result: formula.Value, lanes: int, positions: Mapping[formula.Index, str] | None = None
) -> str:
    """Return a C function that computes a formula whose leaves are C expressions.

    kernels/include/functions.cl must come before it. `positions` gives a C expression for each variable of the formula.
    """
    values = _OverLeaves(None, lanes, is_wide=False, aligned=False)
    spot = {each: Binding(text) for each, text in (positions or {}).items()}
    spot[_LANE] = Binding("0", str(lanes) * (lanes > 1))
    returned = values.get(result, spot)
    has_f64 = any(node.kind == "f64" for node in formula.walk(result))
    return "\n".join([*[ENABLE_F64] * has_f64, f"INLINE {signature} {{", *values.lines, f"return {returned};", "}"])
