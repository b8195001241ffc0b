"""Matmul, inner product, convolution and deconvolution, in every direction and with every attribute."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dnnl_runtime.compose.contraction import Contractor, Operand
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.sides import Sides
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Point,
    Tensor,
    Value,
    flat,
    product,
    sized_axes,
    total,
    unravel,
)
from dnnl_runtime.problems import (
    INTERMEDIATE,
    ConvolutionDepthwise,
    ConvolutionPass,
    InnerProductPass,
    Matmul,
    Problem,
)


def matmul(task: Task[Matmul]) -> None:
    src, weights = task["src"], task["weights"]
    depth = weights.dims[-2] if isinstance(weights.dims[-2], int) else src.dims[-1]

    def places(at: Point) -> Mapping[str, Point]:
        return {"src": src.broadcast([*at[:-1], 0]), "weights": weights.broadcast([*at[:-2], 0, at[-1]]), "bias": at}

    sides = Sides(task, {"src": [-1], "weights": [-2]}, depth)
    sides.solve(lambda contractor, a, b, into: contractor.matmul(a, b, task.result.dims, into), places)


def inner_product(task: Task[InnerProductPass]) -> None:
    """Compute any pass of an inner product as a matmul, with the channel and spatial axes flattened into one."""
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
        origin = [0] * len(image)
        Sides(task, {"src": inner, "weights": inner}, math.prod(image)).solve(
            lambda contractor, a, b, into: contractor.matmul(matrix(a), matrix(b, transposed=True), (mb, oc), into),
            lambda at: {"src": [at[0], *origin], "weights": [at[1], *origin], "bias": at[1:]},
        )
        return
    is_data = weights_name == "weights"
    other = "weights" if is_data else "src"
    sides = Sides(task, {"diff_dst": [], other: []}, oc if is_data else mb)
    a, b = matrix(sides.left, transposed=not is_data), matrix(sides.right)
    flat_sums = sides.contractor.matmul(a, b, (a.dims[0], b.dims[1]), sides.target if len(image) == 1 else None)
    if flat_sums:
        task.map(lambda at: flat_sums([at[0], flat(at[1:], image)]))
    _bias_gradient(task)


def convolution(task: Task[ConvolutionPass]) -> None:
    """Compute the forward or backward-data pass of a convolution or a deconvolution."""
    problem = task.problem
    is_forward, rank, first = problem.result_name == "dst", len(problem.axes) + 2, int(problem.has_group_axis)
    image = "src" if is_forward else "diff_dst"
    axes = sized_axes(problem, *(task[name].dims[2:] for name in problem.window_tensors))
    terms = problem.ic * math.prod(axis.kernel for axis in problem.axes)

    def contract(contractor: Contractor, data: Operand, weights: Operand, into: Tensor | None) -> Reader | None:
        by_oc = _with_groups(weights, problem)
        weights = by_oc if is_forward else Operand(_swapped(by_oc.dims), lambda at: by_oc.read(_swapped(at)))
        algorithm = "direct" if is_forward else problem.algorithm
        contractor = contractor._replace(padding_rule=problem.padding_rule, algorithm=algorithm)
        method = contractor.scatter if problem.is_transposed == is_forward else contractor.correlate
        return method(data, weights, axes, into)

    def places(at: Point) -> Mapping[str, Point]:
        channel = [at[1] // problem.oc, at[1] % problem.oc][1 - first :]
        return {image: [at[0], *[0] * (rank - 1)], "weights": [*channel, *[0] * (rank - 1)], "bias": at[1:2]}

    Sides(task, {image: range(1, rank), "weights": range(first + 1, first + rank)}, terms).solve(contract, places)


def convolution_weights(task: Task[ConvolutionPass]) -> None:
    _bias_gradient(task)
    problem = task.problem
    if plan := task.script.plan_product(problem.replace(diff_bias=None)):
        task.script.call(plan, {name: task[name] for name in problem.roles})
        return
    src, diff_dst = Operand.of(task["src"]), Operand.of(task["diff_dst"])
    images = (diff_dst, src) if problem.is_transposed else (src, diff_dst)
    axes = sized_axes(problem, *(image.dims[2:] for image in images))
    sums = Contractor(task.script, task.kind, problem.attrs.modes()).by_taps(*images, problem.g, axes)

    def value(at: Point) -> Value:
        at = at if problem.has_group_axis else [0, *at]
        return sums(_swapped(at) if problem.is_transposed else at)

    task.map(value, spreads=True)


def convolution_depthwise(task: Task[ConvolutionDepthwise]) -> None:
    between = task.problem.intermediate
    tensors = task.tensors | {INTERMEDIATE: task.script.temporary(between.dims, between.dtype, between)}
    for problem, names in task.problem.parts:
        own = {name: tensors[outer] for name, outer in names.items()}
        is_real = all(each.dtype.is_float for each in own.values())
        if plan := task.script.plan_product(problem.replace(algorithm="direct")) if is_real else None:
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
    """Swap the two channel axes in the indices or dims of grouped weights."""
    return [at[0], at[2], at[1], *at[3:]]
