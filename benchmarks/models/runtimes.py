"""An ONNX file on each runtime, as a function from the inputs to the first output. Each imports only its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

Run: TypeAlias = Callable[[Mapping[str, np.ndarray]], np.ndarray]
REST_SECONDS = 0.3  # The peers' threads spin for longer than those of OpenMP.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def ours(path: Path, threads: int, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Run:
    import dnnl_runtime as dnnl
    import dnnl_runtime.onnx

    dnnl.set_num_threads(threads)
    model = dnnl.load(path) if path.suffix == ".dnnl" else dnnl_runtime.onnx.compile(path, shapes=shapes or {})
    return lambda inputs: model(inputs)[model.output_names[0]]


def onnxruntime(model: Path | bytes, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def openvino(path: Path, threads: int, precision: str = "f32") -> Run:
    """Left to itself, it would narrow f32 to bf16 where the CPU has that."""
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)[0]


def difference_in_length(got: np.ndarray, want: np.ndarray) -> float:
    """As a share of the second's. It is NaN if the first is silent or not finite."""
    return abs(got.size / want.size - 1) if got.any() and np.isfinite(got).all() else float("nan")


def distance(got: np.ndarray, want: np.ndarray) -> float:
    """In relative norm. It is infinite if their dims differ."""
    if got.shape != want.shape:
        return float("inf")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want))
