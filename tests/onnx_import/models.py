"""Small models from ONNX's text syntax, and ONNX Runtime as the judge of them."""

import numpy as np
import onnx
import onnxruntime
from support.compare import assert_close

import dnnl_runtime.onnx


def parse(text, opset=21, **initializers):
    """The text is `(inputs) => (outputs) { nodes }`, and then any functions of the domain `own`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> model {text}')
    for name, values in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def run_node(op_type, *arrays, opset=21, constant=(), **attrs):
    """The first output. The inputs at the positions in `constant` are initializers.

    What is tested is the conversion, so the kernels are the reference's, which take no time to compile.
    """
    named = {f"input{position}": np.asarray(array) for position, array in enumerate(arrays)}
    outputs = ["y", "indices"] if op_type == "TopK" else ["y"]
    node = onnx.helper.make_node(op_type, list(named), outputs, **attrs)
    stored = {f"input{position}": named.pop(f"input{position}") for position in constant}
    model = parse("() => (y) {}", opset, **stored)
    model.graph.node.append(node)
    for name, array in named.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    with dnnl_runtime.implementations(order=["reference:*"]):
        return dnnl_runtime.onnx.compile(model)(named)["y"]


def floats(*dims):
    return np.random.default_rng(dims).standard_normal(dims).astype(np.float32)


def assert_as_onnxruntime(model, *calls, engine="cpu"):
    """Each call is a dict of inputs. Returns the compiled model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    compiled = dnnl_runtime.onnx.compile(model, engine, fallback=False)
    for inputs in calls:
        for (name, got), want in zip(compiled(inputs).items(), session.run(None, inputs), strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, what=name)
    return compiled
