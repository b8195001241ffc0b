"""Batch, layer, RMS and group normalization, and softmax."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_runtime.compose.compiler import Sizing
from dnnl_runtime.compose.elementwise import count_of
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Index,
    Int,
    Point,
    Tensor,
    Value,
    ceil_div,
    greatest,
    number_of,
    product,
    reduce,
    total,
    var,
    where,
)
from dnnl_runtime.formula.node import rewrite
from dnnl_runtime.layout import RUNTIME_DIM
from dnnl_runtime.problems import Normalization, NormalizationBackward, NormalizationPass, Softmax, SoftmaxBackward

_SAMPLED_PART = 4
_FEW_FOR_A_WORK_ITEM = 8
_LAST_DIGIT = {"f32": 2.0**-23, "f64": 2.0**-52}


class _Grouping(NamedTuple):
    at: Point
    """The indices of an element of src."""
    group: Point
    """The indices of that element's mean and variance."""
    members: Point
    """The loop variables over which the statistics are reduced."""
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

    def average(self, sum: Value) -> Value:
        return _average(sum, self.members)

    def per_channel(self, task: Task[NormalizationPass], name: str, otherwise: float) -> Value | float:
        channel = self.at[task.problem.channel_axis(task.problem.src)]
        return task.read(name, [channel]) if name in task else otherwise


def normalization(task: Task[Normalization]) -> None:
    if _has_narrow_groups(task):
        _by_channels(task)
        return
    problem, grouping = task.problem, _Grouping.of(task)
    at, group, members, _ = grouping
    centred, statistics = task["src"][at].to(task.kind), {}
    if problem.use_global_stats:
        centred -= 0 if problem.is_rms else task.read("mean", group)
        variance = task.read("variance", group)
    elif problem.is_rms:
        variance = statistics["variance"] = grouping.average(total(members, centred * centred))
    else:
        rough, error, variance = _moments(centred, members, task.script.sizing)
        centred, statistics = centred - rough - error, {"mean": rough + error, "variance": variance}
    gain = 1 / (variance + problem.epsilon).function("sqrt")
    scale = grouping.per_channel(task, "scale", 1)
    if problem.over == "batch":
        gain = task.script.keep(gain * scale, group) if _repays_a_stage(task) else gain * scale
    value = centred * gain * (1 if problem.over == "batch" else scale) + grouping.per_channel(task, "shift", 0)
    value += task.read("addend", at) if problem.addend else 0
    stores = [task[name].store(group, statistic) for name, statistic in statistics.items() if name in task]
    stores += [task["workspace"].store(at, (value > 0).to("s32"))] if problem.workspace else []
    stores += task.finish(at, (value.at_least(0) if problem.fuse_relu else value) * task.scale("src", at))
    task.run([*group, *members] if problem.use_global_stats else group, *stores, over_image=problem.over != "layer")


def _repays_a_stage(task: Task[Normalization]) -> bool:
    """Whether to precompute scale / sqrt(variance + epsilon) from global statistics in a separate stage.

    For a small tensor on a GPU, the extra kernel launch costs more than recomputing the factor for each element.
    """
    sizing, src = task.script.sizing, task.problem.src
    is_small = sizing.team > 1 and not src.is_runtime and src.size <= _FEW_FOR_A_WORK_ITEM * sizing.busy_points
    return task.problem.use_global_stats and not is_small


def normalized(x: Value, line: Value, along: Point, epsilon: float, is_rms: bool, sizing: Sizing) -> Value:
    """Normalize x by the mean and variance of `line`, which are taken over the loop variables `along`."""
    if is_rms:
        variance = _average(total(along, line * line), along)
    else:
        rough, error, variance = _moments(line, along, sizing)
        x = x - rough - error
    return x * (1 / (variance + epsilon).function("sqrt"))


def _moments(x: Value, members: Point, sizing: Sizing) -> tuple[Value, Value, Value]:
    """Return a rough mean, the correction that the second pass adds to it, and the variance."""
    rough = _rough_mean(x, members, sizing)
    deviation = x - rough
    error = _average(total(members, deviation), members)
    variance = _average(total(members, deviation * deviation), members) - error * error
    return rough, error, variance.at_least(0)


def _average(sum: Value, members: Point) -> Value:
    """Divide a sum by its number of terms. The average of no terms is 0."""
    return sum / number_of(greatest(count_of(members), 1), sum.kind)


def _rough_mean(x: Value, members: Point, sizing: Sizing) -> Value:
    """Return a finite estimate of the mean, by which the second pass shifts the data.

    A CPU samples a quarter of the elements. Their mean is within two standard deviations of the true mean, so the
    variance loses about two bits at most. A GPU work-group holds its elements in registers, so it uses all of them.
    """
    extents = [each.extent if isinstance(each, Index) else 1 for each in members]
    known = [extent if isinstance(extent, int) else 0 for extent in extents]
    unknown = [axis for axis, extent in enumerate(extents) if not isinstance(extent, int)]
    if sizing.team == 1 and (unknown or math.prod(known) >= _SAMPLED_PART * sizing.lanes):
        longest = unknown[-2:][0] if unknown else known.index(max(known))  # Of a runtime-sized image, sample rows.
        if unknown == [0] and max(known) >= _SAMPLED_PART:  # A runtime batch may be 1, so sample another axis.
            longest = known.index(max(known))
        extents[longest] = ceil_div(extents[longest], _SAMPLED_PART)
        sample = var("sample", extents[longest])
        # A reduction inside x may bind the same variable. It must keep all its terms, so it is not rewritten.
        whole = members[longest]
        x = rewrite(x, lambda old, new: sample if old is whole else new, lambda node: whole in node.vars)
        members = [*members[:longest], sample, *members[longest + 1 :]]
    mean = total(members, x) / number_of(greatest(product(extents), 1), x.kind)
    return where(abs(mean) < math.inf, mean, 0)


def _has_narrow_groups(task: Task[Normalization]) -> bool:
    """Whether this is a channels-last group norm in which a group's channels do not fill whole vectors."""
    problem, src, sizing = task.problem, task.problem.src, task.script.sizing
    if problem.over != "group" or problem.use_global_stats or src.inner_blocks or 0 in src.dims:
        return False
    is_image = src.dims[1] != RUNTIME_DIM and any(extent != 1 for extent in src.dims[2:])
    return is_image and src.strides[1] == 1 and src.dims[1] // problem.groups % sizing.lanes != 0


def _by_channels(task: Task[Normalization]) -> None:
    """Compute a group norm with passes vectorized over all channels. Per-channel sums are then merged by group."""
    problem, script, at = task.problem, task.script, task.point("src")
    (images, channels, *_), size = task["src"].dims, problem.src.dims[1] // problem.groups
    x = task["src"][at].to(task.kind)
    group, member, other = [at[0], var("group", problem.groups)], var("member", size), var("other", size)
    own = [at[0], group[1] * size + member]
    means, errors, squares, rough, residue, gains = (script.temporary((images, channels), task.kind) for _ in range(6))

    def of_group(per_channel: Tensor) -> Value:
        return total([other], per_channel[[at[0], group[1] * size + other]]) / size

    task.run(at[:2], means.store(at[:2], _rough_mean(x, at[2:], script.sizing)), over_image=True)
    script.run(group, rough.store(own, of_group(means)))
    deviation = x - rough[at[:2]]
    moments = (errors, deviation), (squares, deviation * deviation)
    averages = (tensor.store(at[:2], _average(total(at[2:], term), at[2:])) for tensor, term in moments)
    task.run(at[:2], *averages, over_image=True)

    error = of_group(errors)
    variance = (of_group(squares) - error * error).at_least(0)
    gain = (task.read("scale", own[1:]) if "scale" in task else 1) / (variance + problem.epsilon).function("sqrt")
    statistics = {"mean": rough[[at[0], group[1] * size]] + error, "variance": variance}
    kept = [task[name].store(group, value) for name, value in statistics.items() if name in task]
    script.run(group, residue.store(own, error), gains.store(own, gain), *kept)

    value = (deviation - residue[at[:2]]) * gains[at[:2]] + (task.read("shift", at[1:2]) if "shift" in task else 0)
    script.run(at, *task.finish(at, value * task.scale("src", at)))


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
    if problem.over == "batch":
        # The scale is constant over the reduced axes, so diff_src needs the same sums as diff_scale and diff_shift.
        gradient, gain = diff_dst, gain * scale
    else:
        task.run(channel_variables, *stores)
        gradient, stores = diff_dst * scale, []
    if not problem.use_global_stats:
        mean = gradient.like(0) if problem.is_rms else grouping.average(total(members, gradient))
        slope = grouping.average(total(members, gradient * normal))
        if problem.over == "layer" and not problem.is_rms:
            residue = grouping.average(total(members, normal))
            mean, slope = _recentred(mean, slope, residue, task.read("mean", group) * gain)
        gradient = gradient - mean - normal * slope
    stores += [task["diff_addend"].store(at, diff_dst)] if problem.diff_addend else []
    task.run(group, *stores, *task.finish(at, gradient * gain))


def _recentred(offset: Value, slope: Value, residue: Value, mean: Value) -> tuple[Value, Value]:
    """Correct the backward pass's `offset` and `slope` for the rounding error of the saved mean.

    diff_src is proportional to gradient - offset - slope * normalized. In a short row these terms nearly cancel, which
    magnifies that error. `residue` is the average of the normalized row, and `mean` is the saved mean in the same unit.
    A residue above the mean's last digit means that the caller passed a different mean, which is then used unchanged.
    """
    is_rounding = (abs(residue) <= abs(mean) * _LAST_DIGIT[mean.kind]) & (abs(offset) + abs(slope) < math.inf)
    corrected = slope - residue * offset
    return where(is_rounding, offset - residue * corrected, offset), where(is_rounding, corrected, slope)


def softmax(task: Task[Softmax]) -> None:
    problem, at = task.problem, task.point("src")
    along, x = at[problem.axis : problem.axis + 1], task["src"][at].to(task.kind)
    scale = task.scale("src", at) if problem.attrs.scale("src") else None
    value = softmax_value(x, x, along, problem.algorithm, problem.inf_as_zero, scale)
    task.run(_without(at, problem.axis), *task.finish(at, value))


def softmax_value(
    x: Value, line: Value, along: Point, algorithm: str, inf_as_zero: bool, scale: Value | None = None
) -> Value:
    """Return the softmax or log-softmax of x within `line`, which is reduced over the loop variables `along`."""
    peak = reduce("max", along, line)
    peak = where(peak.equals(-math.inf), 0, peak) if inf_as_zero else peak
    if algorithm == "log":
        return (x - peak - total(along, (line - peak).function("exp")).function("log")) * (scale or 1)
    power, powers = (x - peak).scaled_exp(), total(along, (line - peak).scaled_exp())
    inverse = where(powers.equals(0), 0, 1 / powers)  # Only inf_as_zero leads to a total of 0.
    if scale:
        # Fold the scale into the factor that has range to spare, so that a tiny probability is rounded only once.
        is_large = abs(scale) > 1
        power, inverse = power * where(is_large, 1, scale), inverse * where(is_large, scale, 1)
    return power * inverse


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
