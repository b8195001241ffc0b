"""Calls of a model with a state."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from dnnl_runtime import api
from dnnl_runtime.graph.building.needs import NeedsInput
from dnnl_runtime.graph.running.pairing import StateForm
from dnnl_runtime.graph.running.stage_graph import Held
from dnnl_runtime.graph.running.state_store import StateStore
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.onnx.definition import Input
from dnnl_runtime.onnx.exchange import handed_over
from dnnl_runtime.onnx.staging.needs import NeedsCut
from dnnl_runtime.onnx.staging.script import Context, run_steps
from dnnl_runtime.onnx.staging.stage import GraphKey, ModelStage, StageChoice
from dnnl_runtime.onnx.staging.values import Values, tensor

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.outline import Outline

STORE: Any = StateStore
"""The key under which a call's values hold its state. It is not a string, so no tensor name can clash with it."""


class StatefulCall(NamedTuple):
    ports: Mapping[str, Input]
    """The inputs that the caller gives."""
    results: Mapping[str, str]
    """Maps each output that the caller receives to its value in the model."""
    stage: ModelStage
    whole: ModelStage
    context: Context

    @staticmethod
    def of(ports: Mapping[str, Input], whole: ModelStage, context: Context, form: StateForm) -> StatefulCall:
        inputs, outputs = {pair.input for pair in form.pairs}, {pair.output for pair in form.pairs}
        ports = {name: port for name, port in ports.items() if name not in inputs}
        results = {label: name for label, name in whole.outputs.items() if label not in outputs}
        return StatefulCall(
            ports, results, whole.stateful.setdefault(form, _StatefulStage(whole, form)), whole, context
        )

    def outputs(self, values: Values, store: StateStore) -> dict[str, Any]:
        """Run the call. A model of several stages takes the state as ordinary inputs, so each call rewrites it."""
        own: dict[Any, Any] = {**values, STORE: store}
        if self.stage.run(own, self.context) is None:
            return {label: handed_over(own[name]) for label, name in self.results.items()}
        memories, engine = store.memories(), store.engine
        for pair in store.form.pairs:
            memory = memories[pair.input]
            values[pair.input] = Held(memory.numpy() if engine.is_host else memory, pair.pattern)
        run_steps((self.whole,), values, self.context)
        outputs = {label: handed_over(values[name]) for label, name in self.results.items()}
        kept = {p.output: tensor(repr(p.output), values[self.whole.outputs[p.output]]) for p in store.form.pairs}
        store.adopt(
            {n: api.asmemory(handed_over(x)) if engine.is_host else x.memory_on(engine) for n, x in kept.items()}
        )
        return outputs


class _StatefulStage(ModelStage):
    """The whole model as one graph that updates its state in place. If it needs a cut, its parts become empty."""

    def __init__(self, whole: ModelStage, form: StateForm) -> None:
        held = {pair.input for pair in form.pairs}
        super().__init__([name for name in whole.reads if name not in held], whole.outputs, {}, is_whole=True)
        self._form = form

    def _meet(self, need: Exception, context: Context) -> None:
        is_of_state = isinstance(need, NeedsInput) and need.name not in self.reads
        if is_of_state or isinstance(need, NeedsCut):
            self._parts = ()
        else:
            super()._meet(need, context)

    def _call(self, values: Values) -> Hashable:
        return super()._call(values), cast(StateStore, values[STORE]).dims

    def _further_patterns(self) -> Mapping[str, Pattern]:
        return self._form.patterns

    def _further_dims(self, values: Values) -> Mapping[str, Dims]:
        return cast(StateStore, values[STORE]).leaders_dims

    def _results(self, choice: StageChoice, inputs: list[Held], values: Values, context: Context) -> dict[str, Held]:
        store = cast(StateStore, values[STORE])
        return choice.graph.run(choice.call, choice.dims, inputs, stays=False, store=store)

    def _tracing(self, key: GraphKey, context: Context) -> Callable[[Mapping[Any, Dims]], Outline]:
        form, held = self._form, [(pair.input, pair.dtype, pair.pattern) for pair in self._form.pairs]
        plain = super()._tracing(key._replace(ports=(*key.ports, *held)), context)

        def outline(dims: Mapping[Any, Dims]) -> Outline:
            from dnnl_runtime.graph.running.state_outline import with_state

            return with_state(plain({**dims, **form.dims_of_all(dims)}), form, context.settings.engine)

        return outline
