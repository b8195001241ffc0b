"""Batch, layer, RMS and group normalization, and softmax."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Index,
    Int,
    Point,
    Value,
    greatest,
    number_of,
    product,
    reduce,
    total,
    var,
    where,
)
from dnnl_runtime.problems import Normalization, NormalizationBackward, NormalizationPass, Softmax, SoftmaxBackward


class _Grouping(NamedTuple):
    at: Point
    """An element of src."""
    group: Point
    """Where its statistics are."""
    members: Point
    """The variables along which elements share them."""
    channel_variables: Point

    @staticmethod
    def of(task: Task[NormalizationPass]) -> _Grouping:
        at, groups = task.point("src"), task.problem.groups
        if task.problem.over == "batch":
            return _Grouping(at, at[1:2], [at[0], *at[2:]], at[1:2])
        if task.problem.over == "layer":
            return _Grouping(at, at[:-1], at[-1:], at[-1:])
        size = task["src"].dims[1] // groups
        group, member = var("group", groups), var("member", size)
        return _Grouping([at[0], group * size + member, *at[2:]], [at[0], group], [member, *at[2:]], [group, member])

    @property
    def size(self) -> Int:
        return product(each.extent for each in self.members if isinstance(each, Index))

    def average(self, sum: Value) -> Value:
        """0 where there is nothing to average."""
        return sum / number_of(greatest(self.size, 1), sum.kind)

    def per_channel(self, task: Task[NormalizationPass], name: str, otherwise: float) -> Value | float:
        channel = self.at[task.problem.channel_axis(task.problem.src)]
        return task.read(name, [channel]) if name in task else otherwise


def normalization(task: Task[Normalization]) -> None:
    problem, grouping = task.problem, _Grouping.of(task)
    at, group, members, _ = grouping
    centred, statistics = task["src"][at].to(task.kind), {}
    if problem.use_global_stats:
        centred -= 0 if problem.is_rms else task.read("mean", group)
        variance = task.read("variance", group)
    elif problem.is_rms:
        variance = statistics["variance"] = grouping.average(total(members, centred * centred))
    else:
        centred, statistics["mean"], variance = _centred(centred, grouping)
        statistics["variance"] = variance
    gain = 1 / (variance + problem.epsilon).function("sqrt")
    scale = grouping.per_channel(task, "scale", 1)
    if problem.over == "batch":
        gain = task.script.keep(gain * scale, group) if problem.use_global_stats else gain * scale
    value = centred * gain * (1 if problem.over == "batch" else scale) + grouping.per_channel(task, "shift", 0)
    value += task.read("addend", at) if problem.addend else 0
    stores = [task[name].store(group, statistic) for name, statistic in statistics.items() if name in task]
    stores += [task["workspace"].store(at, (value > 0).to("s32"))] if problem.workspace else []
    stores += task.finish(at, (value.at_least(0) if problem.fuse_relu else value) * task.scale("src", at))
    task.run([*group, *members] if problem.use_global_stats else group, *stores)


def _centred(x: Value, grouping: _Grouping) -> tuple[Value, Value, Value]:
    """x less the mean, the mean and the variance. The second pass also finds the error of the first one's mean."""
    rough = grouping.average(total(grouping.members, x))
    deviation = x - rough
    error = grouping.average(total(grouping.members, deviation))
    variance = grouping.average(total(grouping.members, deviation * deviation)) - error * error
    return deviation - error, where(error.is_nan(), rough, rough + error), variance.at_least(0)


def normalization_backward(task: Task[NormalizationBackward]) -> None:
    problem, grouping = task.problem, _Grouping.of(task)
    at, group, members, channel_variables = grouping
    diff_dst, scale = task.read("diff_dst", at), grouping.per_channel(task, "scale", 1)
    if problem.fuse_relu:
        diff_dst = where(task["workspace"][at].differs(0), diff_dst, 0)
    gain = 1 / (task.read("variance", group) + problem.epsilon).function("sqrt")
    normal = (task.read("src", at) - (0 if problem.is_rms else task.read("mean", group))) * gain

    others = [each for each in dict.fromkeys([*group, *members]) if each not in channel_variables]
    channel, terms = [at[problem.channel_axis(problem.src)]], {"diff_scale": diff_dst * normal, "diff_shift": diff_dst}
    stores = [task[name].store(channel, total(others, term)) for name, term in terms.items() if name in task]
    if problem.over == "batch":  # The scale is the same for all members, so both results need the same two sums.
        gradient, gain = diff_dst, gain * scale
    else:
        task.run(channel_variables, *stores)
        gradient, stores = diff_dst * scale, []
    if not problem.use_global_stats:
        mean = 0 if problem.is_rms else grouping.average(total(members, gradient))
        gradient = gradient - mean - normal * grouping.average(total(members, gradient * normal))
    stores += [task["diff_addend"].store(at, diff_dst)] if problem.diff_addend else []
    task.run(group, *stores, *task.finish(at, gradient * gain))


def softmax(task: Task[Softmax]) -> None:
    problem, at = task.problem, task.point("src")
    along, x = at[problem.axis : problem.axis + 1], task["src"][at].to(task.kind)
    peak = reduce("max", along, x)
    shifted = x - (where(peak.equals(-math.inf), 0, peak) if problem.inf_as_zero else peak)
    power = shifted.function("exp")
    powers = total(along, power)
    if problem.algorithm == "log":
        value = shifted - powers.function("log")
    else:
        value = power * where(powers.equals(0), 0, 1 / powers)  # Only inf_as_zero leads to a total of 0.
    task.run(_without(at, problem.axis), *task.finish(at, value * task.scale("src", at)))


def softmax_backward(task: Task[SoftmaxBackward]) -> None:
    problem, at = task.problem, task.point("dst")
    along, dst, diff_dst = at[problem.axis : problem.axis + 1], task.read("dst", at), task.read("diff_dst", at)
    if problem.algorithm == "log":
        value = diff_dst - dst.function("exp") * total(along, diff_dst)
    else:
        value = dst * (diff_dst - total(along, diff_dst * dst))
    task.run(_without(at, problem.axis), *task.finish(at, value))


def _without(at: Point, axis: int) -> list[Int]:
    return [*at[:axis], *at[axis + 1 :]]
