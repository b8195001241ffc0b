"""A model from an ONNX file."""

from __future__ import annotations

from dnnl_runtime.config.files import fetch, needing_extra, reading
from dnnl_runtime.config.model.model import Compiled, Model
from dnnl_runtime.config.model.ports import Declared, read_inputs
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import MODEL
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import InvalidArguments, suggest
from dnnl_runtime.graph.running.executable import Settings


class OnnxModel(Model):
    """It is compiled for the dims of its inputs, whatever the file leaves open."""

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

        # With something unsupported, the inputs are not all known, and compiling will say why.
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

    def _compile(self, settings: Settings) -> Compiled:
        from dnnl_runtime.onnx import CompiledModel

        try:
            compiled = CompiledModel(self._definition, settings)
            compiled.prepare(self.inputs)
        except InvalidArguments as error:
            raise self._table["onnx"].error(str(error)) from None
        return compiled
