"""Formulas inside hand-written kernels. Post-ops run in registers, between a result and its one rounding to dst."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from dnnl_ocl.codegen.formula_values import ENABLE_F64, Binding, Spot, Values, lane_of
from dnnl_ocl.codegen.tensors import identifier
from dnnl_runtime.plugin import PostOp, SumOp, formula, operands_of, post_op_formula

_LANE = cast(formula.Index, formula.var("lane", 2))  # Leaves that depend on it are vectors, whatever its extent.


def vector(expression: str) -> formula.Value:
    """A `floatv` of the kernel, for use in a formula."""
    return formula.leaf(expression, _LANE)


def epilogue_formula(post_ops: Sequence[PostOp], tensors: Collection[str]) -> formula.Value:
    """What becomes of the vector `x` of the point `at`. The names of the kernel's tensors say what else acts on it."""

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
        """A sum post-op with a scale is one expression, which compilers may make one instruction."""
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
    """A function that returns a formula over leaves. It needs kernels/include/functions.cl before it.

    `positions` gives an expression in C for each variable of the formula.
    """
    values = _OverLeaves(None, lanes, is_wide=False, aligned=False)
    spot = {each: Binding(text) for each, text in (positions or {}).items()}
    spot[_LANE] = Binding("0", str(lanes) * (lanes > 1))
    returned = values.get(result, spot)
    has_f64 = any(node.kind == "f64" for node in formula.walk(result))
    return "\n".join([*[ENABLE_F64] * has_f64, f"INLINE {signature} {{", *values.lines, f"return {returned};", "}"])
