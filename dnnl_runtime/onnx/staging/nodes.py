"""The base class of steps that run a single node."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.onnx.definition import Body, OnnxNode
from dnnl_runtime.onnx.staging.script import Context, ScriptStep
from dnnl_runtime.onnx.staging.values import NOTHING, RunValue, Values


class NodeStep(ScriptStep):
    """A step for one node. It copies what it needs, so that a saved script runs without the model's definition."""

    def __init__(self, node: OnnxNode, captured: Sequence[str] = ()) -> None:
        self._title, self._inputs, self._outputs, self._captured = str(node), node.inputs, node.outputs, captured
        self._attrs = {name: value for name, value in node.attrs.items() if not isinstance(value, Body)}
        self.reads, self.writes = [*filter(None, node.inputs), *captured], list(filter(None, node.outputs))

    def __str__(self) -> str:
        return self._title

    def run(self, values: Values, context: Context) -> None:
        inputs = [values[name] if name else NOTHING for name in self._inputs]
        try:
            results = self._results(inputs, {name: values[name] for name in self._captured}, context)
        except (InvalidArguments, Unimplemented) as error:
            raise type(error)(f"{self}: {error}") from None
        values.update(zip(self._outputs, results, strict=False))

    @abstractmethod
    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]: ...
