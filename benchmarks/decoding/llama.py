"""A model of Llama's shape with seeded weights, in the nodes that onnxruntime-genai's builder writes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

BLOCK = 32
MOST_TOKENS = 8192
ROTARY_BASE = 1e5


class LlamaShape(NamedTuple):
    layers: int
    width: int
    mlp: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.width // self.heads


SHAPES = {
    "SmolLM2-135M": LlamaShape(30, 576, 1536, 9, 3, 49152),
    "SmolLM2-360M": LlamaShape(32, 960, 2560, 15, 5, 49152),
    "Llama-3.2-1B": LlamaShape(16, 2048, 8192, 32, 8, 128256),
}


def write_llama(folder: Path, shape: LlamaShape, *, is_4_bit: bool, dtype: Any = np.float32) -> Path:
    """The path of the model. f32 stands for the builder's CPU target, whose 4-bit products have `accuracy_level` 4."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "model.onnx.data", "wb") as data:
        model = _LlamaWriter(shape, is_4_bit, np.dtype(dtype), data).model()
    (folder / "genai_config.json").write_text(json.dumps(_genai_config(shape)))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


class _LlamaWriter:
    def __init__(self, shape: LlamaShape, is_4_bit: bool, dtype: np.dtype[Any], data: BinaryIO) -> None:
        self._shape, self._is_4_bit, self._dtype, self._data = shape, is_4_bit, dtype, data
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def model(self) -> onnx.ModelProto:
        shape, real = self._shape, helper.np_dtype_to_tensor_dtype(self._dtype)
        one, axis = (self._constant(name, np.array(value)) for name, value in (("one", 1), ("axis", [1])))
        counts = self._node("ReduceSum", "counts", "attention_mask", axis, keepdims=0)
        lasts = self._node("Cast", "lasts", self._node("Sub", "less", counts, one), to=TensorProto.INT32)
        length = self._node("Gather", "length", self._node("Shape", "dims", "attention_mask"), one)
        total = self._node("Cast", "total", length, to=TensorProto.INT32)
        angles = np.outer(np.arange(MOST_TOKENS), ROTARY_BASE ** -np.linspace(0, 1, shape.depth // 2, endpoint=False))
        tables = [self._stored(f"{f.__name__}_cache", f(angles).astype(self._dtype)) for f in (np.cos, np.sin)]

        head = self._matrix("lm_head", shape.width, shape.vocabulary)
        residual = self._embedding(head)
        x = self._node("SimplifiedLayerNormalization", "norm", residual, self._gamma("norm"), epsilon=1e-5, axis=-1)
        for layer in range(shape.layers):
            x, residual = self._layer(layer, x, residual, [lasts, total, *tables])
        self._product("logits", x, shape.width, shape.vocabulary, head)

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            dims = ["batch_size", shape.kv_heads, length, "kv_cache_dim"]
            names = (f"{prefix}.{layer}.{part}" for part in ("key", "value") for layer in range(shape.layers))
            return [helper.make_tensor_value_info(name, real, dims) for name in names]

        inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
            *caches("past_key_values", "past_sequence_length"),
        ]
        logits = helper.make_tensor_value_info("logits", real, ["batch_size", "sequence_length", shape.vocabulary])
        outputs = [logits, *caches("present", "total_sequence_length")]
        graph = helper.make_graph(self._nodes, "llama", inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _layer(self, layer: int, x: str, residual: str, positions: list[str]) -> tuple[str, str]:
        (_, width, mlp, heads, kv_heads, _), name = self._shape, f"layers.{layer}"
        packed = self._product(f"{name}.qkv", x, width, width + 2 * kv_heads * self._shape.depth)
        pasts, presents = ([f"{side}.{layer}.key", f"{side}.{layer}.value"] for side in ("past_key_values", "present"))
        attrs = {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1}
        x = self._node(
            "com.microsoft.GroupQueryAttention", f"{name}.attention", packed, "", "", *pasts, *positions, **attrs
        )
        self._nodes[-1].output.extend(presents)
        x, residual = self._skip_norm(f"{name}.middle", residual, self._product(f"{name}.out", x, width, width))
        gate, up = (self._product(f"{name}.{part}", x, width, mlp) for part in ("gate", "up"))
        gate = self._node("Mul", f"{name}.silu", gate, self._node("Sigmoid", f"{name}.sigmoid", gate))
        x = self._product(f"{name}.down", self._node("Mul", f"{name}.gated", gate, up), mlp, width)
        return self._skip_norm(f"{name}.end", residual, x)

    def _skip_norm(self, name: str, residual: str, x: str) -> tuple[str, str]:
        self._node("com.microsoft.SkipSimplifiedLayerNormalization", name, residual, x, self._gamma(name), epsilon=1e-5)
        self._nodes[-1].output.extend(["", "", f"{name}.sum"])
        return name, f"{name}.sum"

    def _embedding(self, head: list[str]) -> str:
        if not self._is_4_bit:
            return self._node("Gather", "embedded", self._node("Transpose", "table", *head, perm=[1, 0]), "input_ids")
        dims = self._constant("table_dims", np.array([self._shape.vocabulary, self._shape.width // 2]))
        table, attrs = (
            self._node("Reshape", "table", head[0], dims),
            {"bits": 4, "block_size": BLOCK, "quantize_axis": 1},
        )
        return self._node("com.microsoft.GatherBlockQuantized", "embedded", table, "input_ids", head[1], **attrs)

    def _product(self, name: str, x: str, k: int, n: int, matrix: list[str] | None = None) -> str:
        matrix = matrix or self._matrix(name, k, n)
        if not self._is_4_bit:
            return self._node("MatMul", name, x, *matrix)
        level = {"accuracy_level": 4} if self._dtype == np.float32 else {}
        return self._node("com.microsoft.MatMulNBits", name, x, *matrix, K=k, N=n, bits=4, block_size=BLOCK, **level)

    def _matrix(self, name: str, k: int, n: int) -> list[str]:
        """Checkpoints of these models are in bf16, and the builder's scale is an eighth of a block's largest weight."""
        levels = self._rng.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8)
        scales = self._rng.uniform(0.15, 0.25, (n, k // BLOCK)) * self._rng.choice([-1, 1], (n, k // BLOCK)) / k**0.5
        scales = scales.astype(ml_dtypes.bfloat16).astype(self._dtype)
        if self._is_4_bit:
            return [self._stored(f"{name}.levels", levels), self._stored(f"{name}.scales", scales)]
        weights = (np.stack([levels & 15, levels >> 4], -1).reshape(n, -1, BLOCK) - np.float32(8)) * scales[..., None]
        return [self._stored(f"{name}.weights", weights.reshape(n, k).T.astype(self._dtype, order="C"))]

    def _gamma(self, name: str) -> str:
        return self._stored(f"{name}.gamma", self._rng.uniform(0.5, 1.5, self._shape.width).astype(self._dtype))

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        return self._node("Constant", name, value=onnx.numpy_helper.from_array(array))

    def _stored(self, name: str, array: NDArray[Any]) -> str:
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": "model.onnx.data", "offset": self._data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        array.tofile(self._data)
        self._weights.append(tensor)
        return name

    def _node(self, op: str, name: str, *inputs: str, **attrs: Any) -> str:
        domain, _, op_type = op.rpartition(".")
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, domain=domain, **attrs))
        return name


def _genai_config(shape: LlamaShape) -> dict[str, Any]:
    caches = {f"{side}_{part}_names": part for side in ("past", "present") for part in ("key", "value")}
    decoder = {
        "session_options": {"provider_options": []},
        "filename": "model.onnx",
        "head_size": shape.depth,
        "hidden_size": shape.width,
        "inputs": {key: f"past_key_values.%d.{part}" for key, part in caches.items() if key.startswith("past")},
        "outputs": {key: f"present.%d.{part}" for key, part in caches.items() if key.startswith("present")},
        "num_attention_heads": shape.heads,
        "num_hidden_layers": shape.layers,
        "num_key_value_heads": shape.kv_heads,
    }
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "vocab_size": shape.vocabulary}
    return {
        "model": {"type": "llama", "context_length": MOST_TOKENS, "decoder": decoder, **tokens},
        "search": {"max_length": MOST_TOKENS, "past_present_share_buffer": True},
    }
