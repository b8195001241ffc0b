"""A model from an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from dnnl_runtime.config.files import fetch, needing_extra, reading
from dnnl_runtime.config.model.model import Compiled, Model
from dnnl_runtime.config.model.ports import Declared, read_inputs
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import MODEL
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.graph.running.executable import Settings

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.folding import Array
    from dnnl_runtime.onnx import CompiledModel


class OnnxModel(Model):
    """An ONNX model, compiled for the actual dims of its inputs even if the file leaves some dynamic."""

    def __init__(self, table: ConfigValue, runtime: RuntimeSettings, flags: ConfigValue) -> None:
        table.table([key for key in MODEL if key not in ("ops", "blocks", "weights")])
        if flags["weights"].is_given:
            raise flags["weights"].error("an ONNX model holds its own weights")
        with needing_extra(table["onnx"], "onnx"):
            from dnnl_runtime.onnx.compiled_model import with_shapes
            from dnnl_runtime.onnx.external_data import external_files
            from dnnl_runtime.onnx.reading import read
        path = fetch(table["onnx"], "without the hub, name a local file", external_files)
        with reading(path, table["onnx"]), table["onnx"].blamed():
            path.stat()
            definition = read(path)

        # If the model uses something unsupported, its inputs may be incomplete. Skip them; compiling reports the cause.
        declared = {name: Declared(port.dtype.numpy, port.pattern) for name, port in definition.inputs.items()}
        super().__init__(table, runtime, {} if definition.lacking else read_inputs(table["inputs"], flags, declared))
        self._definition = with_shapes(definition, {name: values.shape for name, values in self.inputs.items()})
        outputs = definition.output_names
        for name, file in table["outputs"].table().items():
            if name not in outputs:
                raise file.error(f"the model's outputs are {', '.join(outputs)}{suggest(name, outputs)}")
        self._result_name = outputs[0]
        self._read_destinations(flags, outputs)
        makers = (node.op_type for node in definition.body.nodes if definition.body.outputs[0] in node.outputs)
        self._gives_probabilities = "Softmax" in makers

    def flops(self, compiled: Compiled) -> int:
        return sum(step.pd.flops for step in compiled.steps if step.pd)

    def _reference_results(self, compiled: Compiled) -> Mapping[str, Array]:
        results = compiled(self.inputs)
        if getattr(compiled, "is_random", False):
            pairs = zip(results.values(), compiled(self.inputs).values(), strict=True)
            if any(first.tobytes() != second.tobytes() for first, second in pairs):
                raise self._table["onnx"].error("it draws random numbers, so two runs of it cannot be compared")
        return results

    def _compile(self, settings: Settings) -> Compiled:
        from dnnl_runtime.onnx import CompiledModel

        try:
            compiled = CompiledModel(self._definition, settings)
            prepare_for_files(compiled, self.inputs)
        except InvalidArguments as error:
            raise self._table["onnx"].error(str(error)) from None
        return compiled


def prepare_for_files(model: CompiledModel, inputs: Mapping[str, Array]) -> None:
    """Prepare the model for these inputs. Commands handle only tensors, so refuse other inputs and outputs."""
    complaint = "{} is no tensor, and commands take only those; call the model from Python"
    for port in (*model.metadata.inputs, *model.metadata.outputs):
        check(not port.type or port.type.startswith("tensor"), complaint.format(repr(port.name)))
    model.prepare(inputs)
    for name, result in ({} if all(port.type for port in model.metadata.outputs) else model(inputs)).items():
        check(isinstance(result, np.ndarray), complaint.format(repr(name)))
