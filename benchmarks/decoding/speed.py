"""Tokens a second, for a prompt and for decoding after short and long contexts."""

from __future__ import annotations

import importlib.util
import statistics
import time
from collections.abc import Mapping

import numpy as np

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks import peaks
from benchmarks.decoding import decoders, files
from benchmarks.decoding.llama import SHAPES
from benchmarks.records import Record

PROMPT, CONTEXTS = 512, (128, 2048)
_BURST = 24
_REST_SECONDS = 0.15  # ONNX Runtime's idle threads spin for longest.


def with_a_state(name: str, rounds: int, *, is_seeded: bool) -> None:
    path, threads = files.onnx_file(name, "int4", is_seeded=is_seeded), dnnl.get_num_threads()
    rivals: dict[str, decoders.Decoder] = {"ours": decoders.WithState(path)}
    if importlib.util.find_spec("onnxruntime_genai"):
        rivals["ONNX Runtime GenAI"] = decoders.GenAi(path, threads)
    if importlib.util.find_spec("llama_cpp"):
        for label, is_on in (("llama.cpp", False), ("llama.cpp, flash attention", True)):
            rivals[label] = decoders.LlamaCpp(files.gguf_file(name), threads, flash_attention=is_on)
    _report(f"{name}, prompt of {PROMPT}", _seconds_a_token(rivals, 0, rounds))
    for context in CONTEXTS:
        seconds = _seconds_a_token(rivals, context, rounds)
        _report(f"{name}, decoding after {context}", seconds)
        shape, peak = SHAPES[name], peaks.read_bandwidth()
        cache = 2 * shape.layers * shape.kv_heads * shape.depth * 4 * (context + _BURST // 2)
        rate = (_matrix_bytes(name) + cache) / seconds["ours"]
        print(f"    {rate / 1e9:.1f} GB/s of weights and cache, {rate / peak:.0%} of a plain read's {peak / 1e9:.1f}")


def with_arrays(name: str, rounds: int, *, is_seeded: bool) -> None:
    path = files.onnx_file(name, "int4", is_seeded=is_seeded)
    sessions = {
        "ours": dnnl_runtime.onnx.InferenceSession(path),
        "ONNX Runtime": decoders.onnxruntime_session(path, dnnl.get_num_threads()),
    }
    rivals = {label: decoders.WithArrays(session, path) for label, session in sessions.items()}
    for context in CONTEXTS:
        _report(f"{name}, caches as arrays, after {context}", _seconds_a_token(rivals, context, rounds))


def _matrix_bytes(name: str) -> float:
    """Half a byte for each weight, and two bytes for the scale of a block."""
    layers, width, mlp, _, kv_heads, vocabulary = shape = SHAPES[name]
    return width * (layers * (2 * width + 2 * kv_heads * shape.depth + 3 * mlp) + vocabulary) * (1 / 2 + 2 / 32)


def _seconds_a_token(rivals: Mapping[str, decoders.Decoder], context: int, rounds: int) -> dict[str, float]:
    """Of a prompt, if there is no context. The rivals take turns, and the first round only warms them up."""
    tokens = np.random.default_rng(0).integers(3, 40_000, context + PROMPT).tolist()
    calls = [[each] for each in tokens[context:][:_BURST]] if context else [tokens]
    for rival in rivals.values():
        rival.rewind(0)
        for start in range(0, context, PROMPT):
            rival.feed(tokens[start : min(start + PROMPT, context)])
    seconds: dict[str, list[float]] = {label: [] for label in rivals}
    for _ in range(1 + rounds):
        for label, rival in rivals.items():
            time.sleep(_REST_SECONDS)
            start = time.perf_counter()
            for call in calls:
                rival.feed(call)
            seconds[label].append((time.perf_counter() - start) / sum(map(len, calls)))
            rival.rewind(context)
    return {label: statistics.median(each[1:]) for label, each in seconds.items()}


def _report(title: str, seconds: Mapping[str, float]) -> None:
    best = min(each for label, each in seconds.items() if label != "ours")
    Record(title, seconds["ours"], best).save()
    rates = "; ".join(f"{label} {1 / each:.1f}" for label, each in seconds.items())
    print(f"{title}: {best / seconds['ours']:.2f} ({rates} tokens/s)", flush=True)
