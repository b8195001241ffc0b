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


def node_model(op_type, *arrays, opset=21, constant=(), outputs=1, **attrs):
    """A model of one node, and its inputs. Those at the positions in `constant` are initializers; None is left out."""
    names = ["" if array is None else f"input{position}" for position, array in enumerate(arrays)]
    named = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    results = ["y", "second", "third"][: 2 if op_type == "TopK" else outputs]
    stored = {name: named.pop(name) for position, name in enumerate(names) if name and position in constant}
    model = parse(f"() => ({', '.join(results)}) {{}}", opset, **stored)
    model.graph.node.append(onnx.helper.make_node(op_type, names, results, **attrs))
    for name, array in named.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    return model, named


def run_node(op_type, *arrays, engine=None, **keywords):
    """The first output of a `node_model`. Without an engine, the reference runs it, which takes no time to compile."""
    model, inputs = node_model(op_type, *arrays, **keywords)
    if engine:
        return dnnl_runtime.onnx.compile(model, engine, fallback=False)(inputs)["y"]
    with dnnl_runtime.implementations(order=["reference:*"]):
        return dnnl_runtime.onnx.compile(model)(inputs)["y"]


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
