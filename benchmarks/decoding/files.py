"""The files of each model, which are written once: ONNX for us and ONNX Runtime, and GGUF for llama.cpp."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.decoding.llama import BLOCK, MOST_TOKENS, SHAPES, write_llama

FOLDER = Path(__file__).parents[2] / "build" / "decoding"
TRAINED = {name: f"HuggingFaceTB/{name}-Instruct" for name in ("SmolLM2-135M", "SmolLM2-360M")}


def onnx_file(name: str, precision: str, *, is_seeded: bool = False) -> Path:
    """`precision` is "int4" or "fp32". A trained model comes from onnxruntime-genai's builder."""
    is_seeded |= name not in TRAINED
    folder = FOLDER / f"{name}-{precision}{'-seeded' * is_seeded}"
    if (folder / "model.onnx").exists():
        return folder / "model.onnx"
    if is_seeded:
        return write_llama(folder, SHAPES[name], is_4_bit=precision == "int4")
    options = ["-m", TRAINED[name], "-o", str(folder), "-p", precision, "-e", "cpu", "-c", str(FOLDER / "checkpoints")]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options, "--extra_options", "hf_token=false"]
    subprocess.run(builder, check=True, stdout=sys.stderr)
    return folder / "model.onnx"


def weight_bytes(model: Path) -> int:
    return model.with_name("model.onnx.data").stat().st_size


def gguf_file(name: str) -> Path:
    """Seeded, with every matrix in Q4_0, which has the blocks of the ONNX files. Values do not affect its speed."""
    import gguf

    path, shape, rng = FOLDER / f"{name}.gguf", SHAPES[name], np.random.default_rng(0)
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(MOST_TOKENS)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    def matrix(label: str, rows: int, columns: int) -> None:
        blocks = rng.integers(0, 256, (rows, columns // BLOCK, 2 + BLOCK // 2), np.uint8)
        scales = rng.choice([-0.2, 0.2], (*blocks.shape[:2], 1)) / columns**0.5
        blocks[..., :2] = scales.astype(np.float16).view(np.uint8)
        writer.add_tensor(f"{label}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    width, shared, ones = shape.width, shape.kv_heads * shape.depth, np.ones(shape.width, np.float32)
    layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    layer |= {"attn_output": (width, width), "ffn_down": (width, shape.mlp)}
    layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (shape.mlp, width))
    for label in ("token_embd", "output"):  # Apart, so that the output's matrix is surely packed for the CPU.
        matrix(label, shape.vocabulary, width)
    writer.add_tensor("output_norm.weight", ones)
    for number in range(shape.layers):
        for label, dims in layer.items():
            matrix(f"blk.{number}.{label}", *dims)
        for label in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{number}.{label}.weight", ones)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").replace(path)
