"""Matmul, inner product, convolution and deconvolution, in every direction and with every attribute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from dnnl_runtime.compose.contraction import Contractor, Operand
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import (
    Int,
    Point,
    Tensor,
    Value,
    bounds,
    flat,
    product,
    total,
    unravel,
)
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.problems import (
    INTERMEDIATE,
    ConvolutionDepthwise,
    ConvolutionPass,
    InnerProductPass,
    Matmul,
    Problem,
)


class _Product:
    """The two sides of a product. A scale that is the same for all terms of a sum multiplies the sum instead."""

    def __init__(self, task: Task[Problem], summed_axes: Mapping[str, Sequence[int]], terms: Int) -> None:
        self._task, attrs = task, task.problem.attrs
        self._scaled_late = [
            name
            for name, axes in summed_axes.items()
            if not (quant := attrs.scale(name)) or not any(quant.blocks(len(task[name].dims))[axis] for axis in axes)
        ]
        sides = [self.operand(name).read([0] * len(task[name].dims)) for name in summed_axes]
        is_integer = not any(side.is_float for side in sides)
        kind = integer_kind(task, list(summed_axes), terms) if is_integer else task.kind
        self.contractor = Contractor(task.script, kind, attrs.modes())

    def operand(self, name: str) -> Operand:
        task = self._task
        if name not in self._scaled_late:
            return Operand(task[name].dims, functools.partial(task.read, name))
        if task.problem.attrs.zero_point(name):
            return Operand(task[name].dims, functools.partial(task.centred, name))
        return Operand.of(task[name])

    @property
    def target(self) -> Tensor | None:
        """The result, if it is the bare sums."""
        task, kind = self._task, self.contractor.kind
        suits = task.result.dtype == "s32" if kind == "s32" else task.result.dtype in ("f32", "f16", "bf16")
        return task.result if suits and "bias" not in task and not task.problem.attrs.changes_values else None

    def finish(self, sums: Reader | None, places: Callable[[Point], Mapping[str, Point]]) -> None:
        """`places` says, for a point of the result, where the bias is, and an element of each side."""
        task = self._task

        def value(at: Point) -> Value:
            assert sums
            value, place = sums(at), places(at)
            for name in self._scaled_late:
                value = value.to(task.kind) * task.scale(name, place[name]) if task.problem.attrs.scale(name) else value
            if "bias" not in task:
                return value
            bias = task["bias"][task["bias"].broadcast(place["bias"])]
            return value.to(task.kind) + bias.to(task.kind)

        if sums:
            task.map(value)


def integer_kind(task: Task[Problem], names: Sequence[str], terms: Int) -> str:
    """The narrower kind in which a sum of products cannot overflow, for zero points within the range of their data."""
    largest = min(bounds(terms)[1], 2**31)
    for name in names:
        low, high = limits(task[name].dtype)
        largest *= high - low if task.problem.attrs.zero_point(name) else max(high, -low)
    require(largest < 2**63, "its integer sums could overflow 64 bits")
    return "s32" if largest < 2**31 else "s64"


def matmul(task: Task[Matmul]) -> None:
    src, weights = task["src"], task["weights"]
    depth = weights.dims[-2] if isinstance(weights.dims[-2], int) else src.dims[-1]
    sides = _Product(task, {"src": [-1], "weights": [-2]}, depth)
    sums = sides.contractor.matmul(sides.operand("src"), sides.operand("weights"), task.result.dims, sides.target)
    sides.finish(
        sums,
        lambda at: {
            "src": src.broadcast([*at[:-1], 0]),
            "weights": weights.broadcast([*at[:-2], 0, at[-1]]),
            "bias": at,
        },
    )


def inner_product(task: Task[InnerProductPass]) -> None:
    """Every pass is a matmul, with the channels and the spatial axes as one."""
    src_name, weights_name, dst_name = task.problem.roles
    (mb, *image), oc = task[src_name].desc.dims, task[dst_name].desc.dims[1]
    inner = range(1, len(image) + 1)

    def matrix(operand: Operand, *, transposed: bool = False) -> Operand:
        dims, order = [operand.dims[0], product(operand.dims[1:])], -1 if transposed else 1
        if operand.tensor and len(operand.dims) == 2:
            return Operand.of(operand.tensor.seen_as(lambda desc: desc.permute_axes((0, 1)[::order])))
        return Operand(
            dims[::order], lambda at: operand.read([at[::order][0], *unravel(at[::order][1], operand.dims[1:])])
        )

    if dst_name == "dst":
        sides = _Product(task, {"src": inner, "weights": inner}, math.prod(image))
        a, b = matrix(sides.operand("src")), matrix(sides.operand("weights"), transposed=True)
        origin = [0] * len(image)
        sums = sides.contractor.matmul(a, b, (mb, oc), sides.target)
        sides.finish(sums, lambda at: {"src": [at[0], *origin], "weights": [at[1], *origin], "bias": at[1:]})
        return
    is_data = weights_name == "weights"
    other = "weights" if is_data else "src"
    sides = _Product(task, {"diff_dst": [], other: []}, oc if is_data else mb)
    a, b = matrix(sides.operand("diff_dst"), transposed=not is_data), matrix(sides.operand(other))
    flat_sums = sides.contractor.matmul(a, b, (a.dims[0], b.dims[1]), sides.target if len(image) == 1 else None)
    if flat_sums:
        task.map(lambda at: flat_sums([at[0], flat(at[1:], image)]))
    _bias_gradient(task)


def convolution(task: Task[ConvolutionPass]) -> None:
    """Forward or backward to the data, whether transposed or not."""
    problem = task.problem
    is_forward, rank, first = problem.result_name == "dst", len(problem.axes) + 2, int(problem.has_group_axis)
    image = "src" if is_forward else "diff_dst"
    terms = problem.ic * math.prod(axis.kernel for axis in problem.axes)
    sides = _Product(task, {image: range(1, rank), "weights": range(first + 1, first + rank)}, terms)
    weights = _with_groups(sides.operand("weights"), problem)
    if not is_forward:
        by_oc = weights
        weights = Operand(_swapped(by_oc.dims), lambda at: by_oc.read(_swapped(at)))
    method = sides.contractor.scatter if problem.is_transposed == is_forward else sides.contractor.correlate

    def places(at: Point) -> Mapping[str, Point]:
        channel = [at[1] // problem.oc, at[1] % problem.oc][1 - first :]
        return {image: [at[0], *[0] * (rank - 1)], "weights": [*channel, *[0] * (rank - 1)], "bias": at[1:2]}

    sides.finish(method(sides.operand(image), weights, problem.axes, sides.target), places)


def convolution_weights(task: Task[ConvolutionPass]) -> None:
    problem = task.problem
    src, diff_dst = Operand.of(task["src"]), Operand.of(task["diff_dst"])
    images = (diff_dst, src) if problem.is_transposed else (src, diff_dst)
    sums = Contractor(task.script, task.kind, problem.attrs.modes()).by_taps(*images, problem.g, problem.axes)

    def value(at: Point) -> Value:
        at = at if problem.has_group_axis else [0, *at]
        return sums(_swapped(at) if problem.is_transposed else at)

    task.map(value, spreads=True)
    _bias_gradient(task)


def convolution_depthwise(task: Task[ConvolutionDepthwise]) -> None:
    between = task.problem.intermediate
    tensors = task.tensors | {INTERMEDIATE: task.script.temporary(between.dims, between.dtype, between)}
    for problem, names in task.problem.parts:
        own = {name: tensors[outer] for name, outer in names.items()}
        if plan := task.script.plan_product(problem) if all(each.dtype.is_float for each in own.values()) else None:
            task.script.call(plan, own)
        else:
            convolution(Task(task.script, problem, own))


def _bias_gradient(task: Task[Problem]) -> None:
    if "diff_bias" in task:
        at = task.point("diff_dst")
        task.run(at[1:2], task["diff_bias"].store(at[1:2], total([at[0], *at[2:]], task.read("diff_dst", at))))


def _with_groups(weights: Operand, problem: ConvolutionPass) -> Operand:
    if problem.has_group_axis:
        return weights
    tensor = weights.tensor and weights.tensor.seen_as(lambda desc: desc.insert_axes(0))
    return Operand([1, *weights.dims], lambda at: weights.read(at[1:]), tensor)


def _swapped(at: Point) -> list[Int]:
    """With the two channel axes of grouped weights exchanged."""
    return [at[0], at[2], at[1], *at[3:]]
