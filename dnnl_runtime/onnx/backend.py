"""ONNX's standard backend interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import Error, check
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.onnx.compiled_model import CompiledModel, compile
from dnnl_runtime.onnx.reading import read

_OPTIONS = ("algorithm", "fallback", "policy", "shapes", *Numerics._fields)


class PreparedModel(base.BackendRep):
    def __init__(self, model: CompiledModel) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model on a dict of inputs, a list in the model's order, or a single array.

        The result is a tuple whose outputs can be indexed by position or by name.
        """
        if not isinstance(inputs, Mapping):
            arrays, names = inputs if isinstance(inputs, Sequence) else [inputs], list(self.model.inputs)
            check(len(arrays) == len(names), f"got {len(arrays)} inputs, but the model takes {names}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = self.model(inputs)
        return self._results(*(outputs[name] for name in self.model.output_names))


class Backend(base.Backend):
    """An implementation of `onnx.backend.base.Backend`.

    A device is "CPU", "CUDA" (which here means a GPU through OpenCL), or the name of any engine, such as "ocl:1".
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _engine(device)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is available, and all of the model's ops and types are supported."""
        return cls.supports_device(device) and not read(model).lacking

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Compile a model. It takes the keywords of `compile`, and ignores others, which ONNX's test runner adds."""
        options = {name: value for name, value in kwargs.items() if name in _OPTIONS}
        return PreparedModel(compile(model, _engine(device), **options))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run a single node on a dict of inputs, or on a list in the order of the node's named inputs.

        The keyword `opset_version` defaults to the newest opset of the installed onnx package.
        """
        if not isinstance(inputs, Mapping):
            names = list(filter(None, node.input))
            check(len(inputs) == len(names), f"got {len(inputs)} inputs, but the node takes {names}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", ports, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


def _engine(device: str) -> Engine:
    return Engine.of(device.lower().replace("cuda", "gpu"))
