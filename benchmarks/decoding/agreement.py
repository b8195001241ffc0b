"""Whether 200 tokens come out as ONNX Runtime and eager PyTorch give them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import dnnl_runtime as dnnl
from benchmarks.decoding import decoders, files
from benchmarks.decoding.llama import ROTARY_BASE, SHAPES

TOKENS = 200
_PROMPT = [1, 4093, 198, 19161, 253, 986, 1977, 563, 253, 8085, 30, 2, 198, 1, 520, 9531, 198]
_LIMIT = 1e-4
"""On the largest difference of a logit, over the largest logit."""
_NOISE_LIMIT = 1.1
"""On what quantized activations cost us, over what they cost ONNX Runtime."""


def check(name: str, engine: str) -> bool:
    plain, narrow = (files.onnx_file(name, precision) for precision in ("fp32", "int4"))
    tokens = _greedy_in_pytorch(name, plain)
    ours, theirs = _both(plain, tokens, engine)
    is_greedy = ours.argmax(1).tolist() == tokens
    print(f"{name}: greedy tokens {'equal' if is_greedy else 'DIFFER from'} eager PyTorch's")
    are_close = _are_close(f"{name}, f32", ours, theirs)

    ours, exact = _both(_with_float_activations(narrow), tokens, engine)
    are_close &= _are_close(f"{name}, 4 bits with f32 activations", ours, exact)
    # Rounding to 8 bits turns the last digit of a sum into a whole step, so two right runtimes drift apart.
    ours, theirs = _both(narrow, tokens, engine)
    own, other, between = (
        float(np.sqrt(np.mean((a - b) ** 2))) for a, b in ((ours, exact), (theirs, exact), (ours, theirs))
    )
    print(
        f"{name}, 4 bits as built: RMS distance from f32 activations {own:.4f}, ONNX Runtime's {other:.4f}, between "
        f"the two {between:.4f}; the same best token {np.mean(ours.argmax(1) == theirs.argmax(1)):.1%} of the time"
    )
    return is_greedy and are_close and own <= _NOISE_LIMIT * other


def _are_close(title: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    print(f"{title}: logits differ from ONNX Runtime's by {difference:.1e} of the largest", flush=True)
    return bool(difference <= _LIMIT)


def _both(path: Path, tokens: list[int], engine: str) -> list[np.ndarray]:
    """Our logits and ONNX Runtime's before each of the tokens."""

    def logits(decoder: decoders.Decoder) -> np.ndarray:
        return np.array([decoder.feed(each)[0, -1] for each in (_PROMPT, *([token] for token in tokens[:-1]))])

    ours = logits(decoders.WithState(path, engine))
    return [ours, logits(decoders.WithArrays(decoders.onnxruntime_session(path, dnnl.get_num_threads()), path))]


def _with_float_activations(path: Path) -> Path:
    model = onnx.load(path, load_external_data=False)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 1
    onnx.save(model, target := path.with_name("float_activations.onnx"))
    return target


def _greedy_in_pytorch(name: str, path: Path) -> list[int]:
    """It goes on past the end of a reply."""
    import torch
    import transformers

    if name in files.TRAINED:
        source = {"cache_dir": files.FOLDER / "checkpoints", "dtype": torch.float32}
        model = transformers.AutoModelForCausalLM.from_pretrained(files.TRAINED[name], **source)
    else:
        model = _seeded_in_pytorch(name, path)
    tokens, new, past = list[int](), _PROMPT, None
    with torch.no_grad():
        for _ in range(TOKENS):
            outputs = model(torch.tensor([new]), past_key_values=past, use_cache=True)
            new, past = [int(outputs.logits[0, -1].argmax())], outputs.past_key_values
            tokens += new
    return tokens


def _seeded_in_pytorch(name: str, path: Path) -> Any:
    import torch
    import transformers

    shape, tensors = (
        SHAPES[name],
        {each.name: each for each in onnx.load(path, load_external_data=False).graph.initializer},
    )

    def stored(label: str) -> Any:
        array = onnx.numpy_helper.to_array(tensors.pop(label), os.fspath(path.parent))
        return torch.from_numpy(array.T.copy())

    config = transformers.LlamaConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": ROTARY_BASE},
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.lm_head.weight.data = stored("lm_head.weights")
    gamma = stored("norm.gamma")
    for number, layer in enumerate(model.model.layers):
        prefix, attention, shared = f"layers.{number}", layer.self_attn, shape.kv_heads * shape.depth
        parts = stored(f"{prefix}.qkv.weights").split([shape.width, shared, shared])
        attention.q_proj.weight.data, attention.k_proj.weight.data, attention.v_proj.weight.data = parts
        attention.o_proj.weight.data = stored(f"{prefix}.out.weights")
        for part in ("gate", "up", "down"):
            getattr(layer.mlp, f"{part}_proj").weight.data = stored(f"{prefix}.{part}.weights")
        layer.input_layernorm.weight.data, gamma = gamma, stored(f"{prefix}.end.gamma")
        layer.post_attention_layernorm.weight.data = stored(f"{prefix}.middle.gamma")
    model.model.norm.weight.data = gamma
    return model
