"""Branches and loops. A graph has neither, so the host decides and the trace unrolls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import axis_of, pick, stack
from dnnl_runtime.graph.building.traced import Traced, constant
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts

MOST_ITERATIONS = 4096


@converts("If")
def _if(call: Call, condition: Traced) -> Results:
    return call.run(call["then_branch" if condition.number() else "else_branch"], [])


@converts("Loop")
def _loop(call: Call, trips: Traced | None = None, condition: Traced | None = None, *initial: Traced) -> Results:
    body, carried, rounds = call["body"], list(initial), []
    check(len(body.outputs) > len(carried), f"its body has {len(body.outputs)} outputs for {len(carried)} variables")
    count, going = int(trips.number()) if trips else None, condition or constant(True, DataType.boolean)
    for number in itertools.count() if count is None else range(count):
        if not going.number():
            if not condition:
                raise Unimplemented("it has no condition, yet its body gives false; runtimes disagree on that")
            break
        _check_iterations(number + 1)
        going, *results = call.run(body, [constant(number, DataType.s64), going, *carried])
        carried = results[: len(carried)]
        rounds.append(results[len(carried) :])
    return [*carried, *(stack(each, 0) for each in _by_output(rounds, len(body.outputs) - 1 - len(carried)))]


@converts("Scan")
def _scan(call: Call, *inputs: Traced) -> Results:
    body, count = call["body"], call["num_scan_inputs"]
    check(0 < count <= len(inputs), f"num_scan_inputs is {count}, but it has {len(inputs)} inputs")
    carried, scanned, rounds = list(inputs[:-count]), inputs[-count:], []
    gathered = len(body.outputs) - len(carried)
    check(gathered >= 0, f"its body has {len(body.outputs)} outputs for {len(carried)} states")
    axes = [axis_of(axis, x.rank) for axis, x in zip(_each(call, "scan_input_axes", count), scanned, strict=True)]
    lengths = [x.shape[axis] for x, axis in zip(scanned, axes, strict=True)]
    check(all(length == lengths[0] for length in lengths), f"the scanned inputs have the lengths {lengths}")
    steps, sources = int(lengths[0]), list(zip(scanned, axes, _each(call, "scan_input_directions", count), strict=True))
    _check_iterations(steps)
    for step in range(steps):
        slices = [pick(x, axis, steps - 1 - step if is_reversed else step) for x, axis, is_reversed in sources]
        results = call.run(body, [*carried, *slices])
        carried = results[: len(carried)]
        rounds.append(results[len(carried) :])
    placings = (_each(call, f"scan_output_{name}", gathered) for name in ("axes", "directions"))
    return carried + [
        stack(parts[::-1] if is_reversed else parts, axis_of(axis, parts[0].rank + 1))
        for parts, axis, is_reversed in zip(_by_output(rounds, gathered), *placings, strict=True)
    ]


def _each(call: Call, attribute: str, count: int) -> list[int]:
    numbers = call[attribute] or [0] * count
    check(len(numbers) == count, f"{attribute} is {numbers}, expected {count} numbers")
    return numbers


def _check_iterations(count: int) -> None:
    if count > MOST_ITERATIONS:
        raise Unimplemented(f"loops are unrolled, and up to {MOST_ITERATIONS} iterations are supported")


def _by_output(rounds: Sequence[Sequence[Traced]], count: int) -> list[Sequence[Traced]]:
    if count and not rounds:
        raise Unimplemented("with no iteration, the dims of what it gathers are unknown")
    return list(zip(*rounds, strict=True))
