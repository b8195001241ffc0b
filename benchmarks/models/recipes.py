"""The ONNX files that no hub has: networks written node by node, and what ONNX Runtime's tools make of a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

FEATURE_MAPS = {8: 64, 16: 128, 32: 256}
"""The channels of YOLOv8n's feature map at each stride."""
_CLASSES, _DISTANCE_BINS = 80, 16


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def __call__(self, op_type: str, *inputs: Any, **attrs: Any) -> str:
        """Add a node, and return the name of its result. An input that is no name becomes an initializer."""
        name = f"{op_type}{len(self.nodes)}"
        names = [each if isinstance(each, str) else f"{name}_{number}" for number, each in enumerate(inputs)]
        for own, each in zip(names, inputs, strict=True):
            if not isinstance(each, str):
                array = np.asarray(each)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                self.initializers.append(onnx.numpy_helper.from_array(array, own))
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attrs))
        return name

    def save(self, path: Path, inputs: Mapping[str, Sequence[int | str]], output: str, dims: list[int | str]) -> None:
        self.nodes[-1].output[0] = output
        *ports, result = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each)
            for name, each in {**inputs, output: dims}.items()
        )
        graph = helper.make_graph(self.nodes, path.stem, ports, [result], self.initializers)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def resnet18(path: Path) -> None:
    """With timm's weights, batch norms folded as exporters do, and an open batch and image."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights, node = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), _Graph()

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * gain.reshape(-1, 1, 1, 1)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        return node("Conv", x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = node("Relu", conv("x", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        x = node("Relu", node("Add", y, conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x))
    node("Gemm", node("Flatten", node("GlobalAveragePool", x)), weights["fc.weight"], weights["fc.bias"], transB=1)
    node.save(path, {"x": ["batch", 3, "height", "width"]}, "logits", ["batch", 1000])


def yolo_head(path: Path) -> None:
    """From three feature maps to rows of a box, its score and its class. The weights are seeded."""
    generator, node = np.random.default_rng(0), _Graph()

    def conv(x: str, inputs: int, outputs: int, size: int, bias: float = 0) -> str:
        kernel = generator.standard_normal((outputs, inputs, size, size)) * np.sqrt(2 / inputs) / size
        return node("Conv", x, kernel, np.full(outputs, bias, np.float32), pads=[size // 2] * 4)

    def branch(x: str, channels: int, width: int, bias: float) -> str:
        for inputs in (channels, width):
            x = conv(x, inputs, width, 3)
            x = node("Mul", x, node("Sigmoid", x))
        return node("Reshape", conv(x, width, width, 1, bias), [1, width, -1])

    def centres(x: str) -> str:
        dims = node("Shape", x, start=2)
        rows, columns = (node("Range", 0, node("Gather", dims, axis), 1) for axis in (0, 1))
        planes = [node("Expand", each, dims) for each in (columns, node("Unsqueeze", rows, [1]))]
        pairs = node("Concat", *(node("Reshape", each, [1, 1, -1]) for each in planes), axis=1)
        return node("Add", node("Cast", pairs, to=onnx.TensorProto.FLOAT), 0.5)

    boxes, logits = [], []
    for stride, channels in FEATURE_MAPS.items():
        x = f"stride{stride}"
        bins = node("Reshape", branch(x, channels, 4 * _DISTANCE_BINS, 0), [1, 4, _DISTANCE_BINS, -1])
        shares = node("Softmax", node("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
        distances = node("Conv", shares, np.arange(float(_DISTANCE_BINS)).reshape(1, -1, 1, 1))
        before, after = (node("Slice", node("Reshape", distances, [1, 4, -1]), [n], [n + 2], [1]) for n in (0, 2))
        middle = centres(x)
        corners = node("Concat", node("Sub", middle, before), node("Add", middle, after), axis=1)
        boxes.append(node("Mul", corners, float(stride)))
        logits.append(branch(x, channels, _CLASSES, -5.5))  # As in a photograph, few boxes pass the threshold.
    every_box = node("Transpose", node("Concat", *boxes, axis=2), perm=[0, 2, 1])
    scores = node("Sigmoid", node("Concat", *logits, axis=2))
    kept = node("NonMaxSuppression", every_box, scores, [100], [0.45], [0.25])
    columns = [
        node("GatherND", every_box, node("Gather", kept, [0, 2], axis=1)),
        node("Unsqueeze", node("GatherND", scores, kept), [1]),
        node("Cast", node("Gather", kept, [1], axis=1), to=onnx.TensorProto.FLOAT),
    ]
    node("Concat", *columns, axis=1)
    ports = {f"stride{n}": [1, channels, f"height{n}", f"width{n}"] for n, channels in FEATURE_MAPS.items()}
    node.save(path, ports, "detections", ["count", 6])


def optimised_bert(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert").save_model_to_file(str(path))


def quantized_as_qdq(source: Path, path: Path, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Every node is quantized, with two exceptions.

    A network with layer norms gets only its products with weights quantized: in 8 bits, a softmax over 1,500 tokens
    would be all zeros. Batch norms that are not folded stay in f32 with the concats that they read: ONNX Runtime has no
    int8 batch norm, and OpenVINO 2026.5 crashes on a DenseNet with quantized concats.
    """
    graph = onnx.load(source).graph
    if any(node.op_type == "LayerNormalization" for node in graph.node):
        weights = {each.name for each in graph.initializer}
        nodes = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in weights]
    else:
        others = [node for node in graph.node if node.op_type != "BatchNormalization"]
        normalized = {node.input[0] for node in graph.node if node.op_type == "BatchNormalization"}
        nodes = [node for node in others if node.op_type != "Concat" or node.output[0] not in normalized]
    quantized_statically(source, path, samples, "QDQ", [node.name for node in nodes])


def quantized_statically(
    source: Path,
    path: Path,
    samples: Iterable[Mapping[str, np.ndarray]],
    form: str = "QOperator",
    nodes: Sequence[str] = (),
) -> None:
    """Those nodes, or all. The weights have 7 bits, since ONNX Runtime's byte products saturate without VNNI."""
    from onnxruntime import quantization

    pending = iter(samples)

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> Mapping[str, np.ndarray] | None:
            return next(pending, None)

    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    options |= {"quant_format": quantization.QuantFormat[form], "nodes_to_quantize": list(nodes)}
    quantization.quantize_static(source, path, Samples(), **options)


def quantized_dynamically(source: Path, path: Path) -> None:
    """With unsigned weights, for which ONNX Runtime has long had its ConvInteger."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
