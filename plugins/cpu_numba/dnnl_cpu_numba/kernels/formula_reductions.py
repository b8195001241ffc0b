"""The accumulators of a formula's reductions, and the analysis of what its loops can share."""

from __future__ import annotations

from collections import defaultdict

from dnnl_cpu_numba.ir import Int, Variable
from dnnl_cpu_numba.kernels.formula_values import ARITHMETIC, Spot, Values
from dnnl_runtime.plugin import formula

_MOST_KEPT_FLOATS = 1 << 16


class Total:
    """One accumulator of a reduction."""

    def __init__(self, values: Values, node: formula.Node, lanes: int, is_long: bool) -> None:
        self._values, self._node, self._lanes = values, node, lanes
        self._kind = "f64" if is_long and (node.data, node.kind) == ("add", "f32") else node.kind
        self._start = values.vector(formula.identity(node.data, self._kind), {}, lanes)
        self.variable = Variable(self._start)

    def add(self, spot: Spot, count: Int) -> None:
        """Accumulate the first `count` lanes of the reduction's term."""
        values, node, lanes, start, (term,) = self._values, self._node, self._lanes, self._start, self._node.args
        if (node.data, term.op, self._kind) == ("add", "mul", node.kind) and start.is_float and count == lanes:
            self.variable.add_product(*(values.vector(factor, spot, lanes) for factor in term.args))
            return
        value = values.vector(term, spot, lanes).converted(start.element)
        value = value if count == lanes else value.where(values.v.first_lanes(count), start)
        self.variable.value = ARITHMETIC[node.data](self.variable.value, value)


def siblings(stage: formula.Stage) -> dict[formula.Node, list[formula.Node]]:
    """Map each reduction to those that can share its loop: same range, and same dependencies on other reductions."""
    families = defaultdict(list)
    for loop in (each for each in formula.top_loops(stage) if each.op == "reduce"):
        awaited = frozenset(node for node in formula.walk(*loop.args) if node.op == "reduce")
        families[loop.bound, loop.vars, awaited].append(loop)
    return {loop: [each for each in family if each is not loop] for family in families.values() for loop in family}


def shared_functions(stage: formula.Stage, lanes: int) -> dict[formula.Node, formula.Index]:
    """Find costly functions that a reduction and a later sweep both compute, such as softmax's exp.

    Map each to its loop variable, as long as the stack has room to keep its values.
    """
    shared, loops = {}, formula.top_loops(stage)
    room = _MOST_KEPT_FLOATS // (lanes if formula.lane_variable(stage, lanes) else 1)
    for sweep in (loop for loop in loops if loop.op == "sweep" and len(loop.bound) == 1):
        earlier = set(
            formula.walk(*(loop.args[0] for loop in loops if loop.op == "reduce" and loop.bound == sweep.bound))
        )
        for node in formula.walk(*sweep.args):
            if (
                node.op in ("function", "scaled_exp")
                and node.kind == "f32"
                and node in earlier
                and node.vars - sweep.vars == {*sweep.bound}
                and sweep.bound[0].high < room
            ):
                shared[node], room = sweep.bound[0], room - int(sweep.bound[0].high) - 1
    return shared
