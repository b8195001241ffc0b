"""Each network through each importer and on each engine, beside ONNX Runtime or PyTorch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks.models import kokoro, runtimes, shipped, zoo
from dnnl_runtime.graph import Step

TOLERANCE = 1e-4
_INT8_SAMPLES = 16  # A rounding that flips changes all that follows, so one sentence says little.
_INT8_SLACK = 1.05
_SIZES = 4


class Outcome(NamedTuple):
    route: str
    error: float
    limit: float
    steps: Sequence[Step]
    faults: Sequence[str] = ()


def report(names: Sequence[str], engines: Sequence[str]) -> bool:
    is_sound = True
    for name in names:
        for route, error, limit, steps, faults in _outcomes(name, engines):
            faults = [
                *faults,
                *(f"{step.name} is on {step.impl}" for step in steps if step.impl.startswith("reference")),
            ]
            faults += [] if error <= limit else [f"the limit is {limit:.2e}"]
            print(
                f"{name:18} {route:18} {error:9.2e} {len(steps):4} steps  {'; '.join(faults) or 'passed'}", flush=True
            )
            is_sound &= not faults
    return is_sound


def _outcomes(name: str, engines: Sequence[str]) -> Iterator[Outcome]:
    path = zoo.onnx_file(name)
    peer = _with_exact_sigmoid(path) if name == "ocr-detector" else runtimes.onnxruntime(path, dnnl.get_num_threads())
    for engine in engines:
        model = dnnl_runtime.onnx.compile(path, engine, fallback=False)
        if name in zoo.UNQUANTIZED:
            yield _quantized(name, model, peer, f"onnx on {engine}")
            continue
        samples = zoo.sized_inputs(name, _SIZES) if name in zoo.OF_ANY_SIZE else [zoo.inputs(name)]
        pairs = [(model(each)[model.output_names[0]], peer(each)) for each in samples]
        if name == "kokoro-int8":
            yield _quantized_speech(samples, pairs, model.steps, f"length on {engine}")
        elif name == "kokoro":
            error = np.max([runtimes.difference_in_length(*pair) for pair in pairs])
            yield Outcome(f"length on {engine}", error, shipped.LENGTH_TOLERANCES[name], model.steps)
        else:
            error = np.max([runtimes.distance(*pair) for pair in pairs])
            limit = shipped.PIPER_TOLERANCE if name == "piper" else TOLERANCE
            yield Outcome(f"onnx on {engine}", error, limit, model.steps)
        if name == "kokoro":
            spectrum, audio = np.max([*kokoro.distances(path, engine, samples)], 0)
            yield Outcome(f"spectrum on {engine}", spectrum, kokoro.SPECTRUM_TOLERANCE, model.steps)
            yield Outcome(f"vocoder on {engine}", audio, TOLERANCE, model.steps)
    if name in zoo.FROM_TORCH:
        yield from _through_torch(name, engines)


def _with_exact_sigmoid(path: Path) -> runtimes.Run:
    """ONNX Runtime with an exact final Sigmoid. Its own can be off by 0.5% where all results are near 0."""
    model = onnx.load(path)
    (last,) = (
        node for node in model.graph.node if node.op_type == "Sigmoid" and model.graph.output[0].name in node.output
    )
    last.op_type = "Identity"
    logits = runtimes.onnxruntime(model.SerializeToString(), dnnl.get_num_threads())
    return lambda inputs: 1 / (1 + np.exp(-logits(inputs).astype(np.float64)))


def _quantized(name: str, model: dnnl_runtime.onnx.CompiledModel, peer: runtimes.Run, route: str) -> Outcome:
    """Both are measured against the f32 model."""
    if name in shipped.MODELS:
        samples = zoo.sized_inputs(name, _INT8_SAMPLES)
    else:
        samples = [zoo.inputs(name, 32, seed) for seed in range(_INT8_SAMPLES)]
    exact = runtimes.onnxruntime(zoo.onnx_file(zoo.UNQUANTIZED[name]), dnnl.get_num_threads())
    want = np.stack([*map(exact, samples)])
    error = runtimes.distance(np.stack([model(each)[model.output_names[0]] for each in samples]), want)
    peer_error = runtimes.distance(np.stack([*map(peer, samples)]), want)
    products = [step for step in model.steps if step.pd and step.kind in ("convolution", "matmul")]
    faults = [f"{step.name} is not int8" for step in products if step.pd.desc("weights").dtype.bits != 8]
    return Outcome(f"{route} (peer {peer_error:.2e})", error, peer_error * _INT8_SLACK, model.steps, faults)


def _quantized_speech(
    samples: Sequence[shipped.Arrays], pairs: Sequence[tuple[np.ndarray, np.ndarray]], steps: Sequence[Step], route: str
) -> Outcome:
    """As `_quantized`, for the lengths of our audio and of the peer's."""
    wanted = map(runtimes.onnxruntime(zoo.onnx_file("kokoro"), dnnl.get_num_threads()), samples)
    errors = [
        [runtimes.difference_in_length(each, want) for each in pair] for pair, want in zip(pairs, wanted, strict=True)
    ]
    error, peer_error = np.max(errors, 0)
    return Outcome(f"{route} (peer {peer_error:.2e})", error, peer_error * _INT8_SLACK, steps)


def _through_torch(name: str, engines: Sequence[str]) -> Iterator[Outcome]:
    import torch

    from dnnl_runtime.torch import recording

    module, x = zoo.module(name), torch.from_numpy(zoo.inputs(name)["x"])
    for engine, frozen in itertools.product(engines, (False, True)):
        torch.compiler.reset()
        options = {"engine": engine, "fallback": False, "frozen": frozen}
        compiled = torch.compile(module, backend="dnnl", fullgraph=True, options=options)
        with torch.no_grad(), recording() as record:
            error = runtimes.distance(compiled(x).numpy(), module(x).numpy())
        yield Outcome(f"{'frozen' if frozen else 'torch'} on {engine}", error, TOLERANCE, record.steps)
