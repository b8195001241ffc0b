"""Cuts a stage in three: a stage for the values that were asked for, the steps between graphs, and the rest.

The first stage does as little as it can, so the rest keeps most of its fusions.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.onnx.definition import Body, OnnxNode
from dnnl_runtime.onnx.staging.control import BranchStep, FunctionCall, LoopStep, ScanStep, SequenceMapStep
from dnnl_runtime.onnx.staging.flow import Flow, name_of, part_name
from dnnl_runtime.onnx.staging.needs import NeedsCut, SizeSource
from dnnl_runtime.onnx.staging.script import BodyScript, LiteralStep, ScriptStep
from dnnl_runtime.onnx.staging.sequences import SequenceStep

NewStage: TypeAlias = Callable[[Sequence[str], Mapping[str, str], Mapping[str, SizeSource]], ScriptStep]
_WITH_BODIES: dict[str, Callable[..., ScriptStep]] = {
    "If": BranchStep,
    "Loop": LoopStep,
    "Scan": ScanStep,
    "SequenceMap": SequenceMapStep,
}


def cut(
    stage: ScriptStep, shaping: Mapping[str, SizeSource], need: NeedsCut, flow: Flow, new_stage: NewStage
) -> list[ScriptStep]:
    cutter, before = _Cutter(flow, new_stage), dict.fromkeys(name for name in stage.reads if name not in need.values)
    at_hand = {**before, **need.values}
    steps = [cutter.step(node, at_hand) for node in need.steps]
    from_steps = dict.fromkeys(name for step in steps for name in step.writes)
    asked = [*need.values, *(name for step in steps for name in step.reads if name not in from_steps)]
    # A node that passes intermediates to the next stage produces its outputs only there.
    nodes = [node for node in flow.nodes_for(asked, before) if part_name(node, 0) not in need.values]
    made = [name for node in nodes for name in node.outputs if not flow.is_repeatable(name)]
    needed = flow.inputs_for(stage.writes, [*at_hand, *made, *from_steps])
    first = cutter.stages(before, [name for name in (*asked, *needed) if name not in from_steps], shaping)
    rest = cutter.stages(
        needed, stage.writes, {**shaping, **{name: each for name, each in need.values.items() if each}}
    )
    parts = [*first, *steps, *rest]
    own = {name for part in parts for name in part.writes} - {*stage.writes, *before}
    _assign_drops(parts, own | set(stage.drops))
    return parts


class _Cutter:
    def __init__(self, flow: Flow, new_stage: NewStage) -> None:
        self._flow, self._new_stage = flow, new_stage

    def stages(
        self, available: Collection[str], outputs: Iterable[str], shaping: Mapping[str, SizeSource]
    ) -> list[ScriptStep]:
        """Return the steps that compute `outputs` from the available values, and nothing more."""
        missing = {name: self._flow.literal(name) for name in outputs if name not in available}
        steps: list[ScriptStep] = []
        if computed := {name: name for name, array in missing.items() if array is None}:
            reads = self._flow.inputs_for(computed, available)
            nodes = set(map(str, self._flow.nodes_for(computed, reads)))
            asked = {name: source for name, source in shaping.items() if name in reads and source.cause in nodes}
            steps.append(self._new_stage(reads, computed, asked))
        if literals := {name: array for name, array in missing.items() if array is not None}:
            steps.append(LiteralStep(literals))
        return steps

    def step(self, node: OnnxNode, available: Collection[str]) -> ScriptStep:
        if node.function:
            return FunctionCall(node, name_of(node), self._new_stage)
        if node.op_type not in _WITH_BODIES:
            return SequenceStep(node)
        captured = self._flow.sources(self._flow.captured(node), available)
        bodies = {name: body for name, body in node.attrs.items() if isinstance(body, Body)}
        scripts = {name: self._script(body, captured) for name, body in bodies.items()}
        try:
            return _WITH_BODIES[node.op_type](node, captured, scripts)
        except InvalidArguments as error:
            raise InvalidArguments(f"{node}: {error}") from None

    def _script(self, body: Body, captured: Sequence[str]) -> BodyScript:
        return BodyScript(body.inputs, body.outputs, self.stages([*captured, *body.inputs], body.outputs, {}))


def _assign_drops(steps: Sequence[ScriptStep], names: set[str]) -> None:
    for step in reversed(steps):
        step.drops = tuple(names.intersection([*step.reads, *step.writes]))
        names = names.difference(step.drops)
