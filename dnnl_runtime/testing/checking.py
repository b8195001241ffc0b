"""Running a primitive on poisoned buffers, and comparing its outputs with the reference's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from dnnl_runtime import problems as p
from dnnl_runtime.api import Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.algorithms import WHOLE_DIVISIONS
from dnnl_runtime.testing import fused, reference, tolerances
from dnnl_runtime.testing.comparison import Comparison, Link, compare, compare_exactly
from dnnl_runtime.testing.data import Array, can_be_exact
from dnnl_runtime.testing.execution import Conditions, concrete_descs, engine_of, seeded_inputs
from dnnl_runtime.testing.guarded import Fence, Guarded
from dnnl_runtime.testing.integers import stays_whole

NETWORK_NORM = 1e-4
_MASK_FLIPS = 1e-5  # The fraction of a ReLU's mask that may differ, because its inputs are within rounding of 0.
_DEFINED_TO_THE_BIT = p.ArgReduction | p.NonMaxSuppression | p.Scan | p.Scatter | p.TopK


@dataclass(frozen=True)
class Verdict:
    faults: tuple[str, ...]
    error: float
    """The relative error of the worst output: the norm of its difference from the reference, over the reference's."""
    is_independent: bool = True
    """False if the reference was compared with itself, which tests its handling of layouts but not its maths."""

    @property
    def passed(self) -> bool:
        return not self.faults


def check(
    pd: PrimitiveDesc, *, exact: bool = False, fence: Fence | None = None, **conditions: Unpack[Conditions]
) -> Verdict:
    """Run the descriptor's implementation on seeded inputs, and compare each output with the reference's.

    With `exact`, the inputs are small integers if that makes the problem's sums exact, and the sums must then have no
    error. `fence` puts protected pages at one end of each host tensor; see `Guarded`.
    """
    descs, in_place = concrete_descs(pd, conditions), conditions.get("in_place")
    problem = problem_of(pd).with_descs(descs)
    exact = exact and can_be_exact(problem)
    inputs = reference.with_workspace(problem, seeded_inputs(problem, conditions, exact=exact))
    tensors = {name: Guarded(desc, engine_of(pd, name), inputs.get(name), fence=fence) for name, desc in descs.items()}
    if in_place:
        tensors[problem.result_name] = tensors[in_place]
    # Read the inputs back: along a stride of 0, a memory keeps only one of the values written to it.
    inputs |= {name: tensors[name].memory.numpy().copy() for name in inputs if in_place or not descs[name].is_dense}

    scratchpad = Guarded(pd.scratchpad_desc, pd.engine, fence=fence)
    launches = Primitive(pd).bind({name: tensor.memory for name, tensor in tensors.items()}, scratchpad.memory)
    with Stream(pd.engine) as stream:
        stream.submit(launches)

    faults = [f"scratchpad: {fault}" for fault in scratchpad.faults_as_output()]
    for name, tensor in tensors.items():
        if name != in_place:
            found = tensor.faults_as_output() if name in pd.outputs else tensor.faults_as_input()
            faults += [f"{name}: {fault}" for fault in found]
    error, outputs = 0.0, {name: tensors[name].memory.numpy() for name in pd.outputs}
    for name, comparison in _comparisons(problem, inputs, outputs, exact):
        faults += [f"{name}: {fault}" for fault in comparison.faults]
        error = max(error, comparison.error)
    return Verdict(tuple(faults), error, is_independent=not reference.is_reference(pd.impl))


def check_outputs(got: Mapping[str, Array], want: Mapping[str, Array], norm: float = NETWORK_NORM) -> Verdict:
    """Compare a network's outputs with the reference's. Floats may have a relative error of `norm`, others none."""
    comparisons = {name: _compare_output(got[name], values, norm) for name, values in want.items()}
    faults = (f"{name}: {fault}" for name, comparison in comparisons.items() for fault in comparison.faults)
    return Verdict(tuple(faults), max((comparison.error for comparison in comparisons.values()), default=0.0))


def _compare_output(got: Array, want: Array, norm: float) -> Comparison:
    if got.shape != want.shape:
        return Comparison([f"the shape is {got.shape}, expected {want.shape}"], 0.0)
    if got.dtype != want.dtype:
        return Comparison([f"the type is {got.dtype}, expected {want.dtype}"], 0.0)
    if not DataType.of(want.dtype).is_float:  # An index or a token that is nearly right is wrong.
        return compare_exactly(got, want)
    exact = want.astype(np.float64)
    finite = exact[np.isfinite(exact)]
    typical = float(np.sqrt(np.mean(np.square(finite)))) if finite.size else 0.0
    faults, error = compare(got, exact, tolerances.Tolerance(tolerances.HEADROOM * norm * typical))
    if not faults and error > norm:
        faults = [f"the error in norm is {error:.2g}, the limit is {norm:g}"]
    return Comparison(faults, error)


def _comparisons(
    problem: p.Problem, inputs: Mapping[str, Array], outputs: Mapping[str, Array], exact: bool
) -> Iterator[tuple[str, Comparison]]:
    if problem.is_empty:
        return
    if isinstance(problem, p.Fused):
        yield from fused.comparisons(problem, inputs, outputs)
        return
    if stays_whole(problem) or isinstance(problem, _DEFINED_TO_THE_BIT):
        final = reference.outputs(problem, inputs)
        yield from ((name, compare_exactly(got, final[name])) for name, got in outputs.items())
        return
    unrounded, real = reference.unrounded(problem, inputs), reference.dequantized(problem, inputs)
    allowed = {
        name: tolerances.EXACT if exact else tolerances.of_output(problem, name, real, values)
        for name, values in unrounded.items()
        if values.dtype == np.float64 or isinstance(problem, p.Rnn)
    }
    if not problem.attrs.changes_values:  # Compare exact results in their own type, since f64 cannot hold all of s64.
        allowed = {name: limit for name, limit in allowed.items() if limit != tolerances.EXACT}
    final = reference.outputs(problem, inputs) if outputs.keys() - allowed.keys() else {}
    for name, got in outputs.items():
        if name not in allowed:
            is_relu_mask = name == "workspace" and isinstance(problem, p.Normalization)
            yield name, compare_exactly(got, final[name], flips=int(got.size * _MASK_FLIPS * is_relu_mask))
        elif name == problem.result_name and not reference.has_own_attributes(problem):
            seed = inputs.get(p.ROUNDING_SEED)
            share = tolerances.share_of(problem)
            links = [link._replace(share=share) for link in _links(problem, {**final, **inputs})]
            yield name, compare(got, unrounded[name], allowed[name], links, seed)
        else:
            yield name, compare(got, unrounded[name], allowed[name])


def _links(problem: p.Problem, values: Mapping[str, Array]) -> Iterator[Link]:
    """Yield each step that the attributes apply to the result before it is rounded."""
    if isinstance(problem, p.GroupedMatmul) and problem.cuts_rows:
        groups = np.searchsorted(np.maximum.accumulate(values["ends"]), np.arange(problem.m), "right")
        by_row = {each: values[each].take(groups, 0, mode="clip")[:, 0] for each in problem.operands_by_group}
        yield from _attribute_links(problem, {**values, **by_row})
        if problem.attrs.changes_values:  # Rows after the last group are zero, whatever the attributes.
            yield Link("select", (np.zeros(1), (groups < problem.groups)[:, np.newaxis].astype(np.float64)))
    else:
        yield from _attribute_links(problem, values)


def _attribute_links(problem: p.Problem, values: Mapping[str, Array]) -> Iterator[Link]:
    attrs, name, desc = problem.attrs, problem.result_name, problem.result
    if attrs.dropout:
        factors = reference.dropout_factors(problem, values)
        yield Link("mul", (factors,))
        yield Link("select", (np.zeros(1), factors))
    for position, op in enumerate(attrs.post_ops):
        operands = tuple(values[each] for each in p.operands_of(op, position))
        if isinstance(op, p.SumOp) and op.scale:
            old = values[name].view((op.dtype or desc.dtype).numpy).astype(np.float64)
            yield Link("sum", (op.scale * (old - op.zero_point),))
        elif isinstance(op, p.EltwiseOp | p.BinaryOp | p.SelectOp | p.ExpressionOp):
            yield Link(op if isinstance(op, p.EltwiseOp | p.ExpressionOp) else str(op), operands)
            if isinstance(op, p.BinaryOp) and _divides_integers(problem, op):
                yield Link("select", (np.zeros(1), operands[0]))
    for operation, argument in (("div", p.scales_argument(name)), ("sum", p.zero_points_argument(name))):
        if argument in values:
            yield Link(operation, (reference.spread(values[argument], desc.dims),))
    if (quant := attrs.scale(name)) and quant.is_dynamic:
        yield Link(p.EltwiseOp("clip", *limits(desc.dtype)))


def _divides_integers(problem: p.Problem, op: p.BinaryOp) -> bool:
    """Whether the post-op is an integer division or remainder, which gives 0 for a divisor of 0."""
    return problem.keeps_integers and op.algorithm in WHOLE_DIVISIONS and not op.operand.dtype.is_float
