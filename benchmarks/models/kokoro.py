"""Kokoro on both sides of the place where it becomes chaotic.

Its vocoder takes the STFT of a sum of sines, and feeds the phase of every bin to a network, also of those that hold
only rounding noise. So ONNX Runtime's own audio changes by 0.4 or more in relative norm when its optimiser is switched
off. The sines of phases that add up over a whole utterance are sensitive too: there the change is up to 2e-3.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnxruntime

import dnnl_runtime.onnx
from benchmarks.models import runtimes, shipped

SPECTRUM_TOLERANCE = 5e-3
_SPECTRUM = "/decoder/decoder/generator/STFT_output_0"
_PHASES_AND_MAGNITUDES = "/decoder/decoder/generator/Concat_3_output_0"


def distances(path: Path, engine: str, samples: Sequence[shipped.Arrays]) -> Iterator[tuple[float, float]]:
    """From ONNX Runtime, of the spectrum, and of the audio when the network is fed its phases and magnitudes."""
    model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (_SPECTRUM, _PHASES_AND_MAGNITUDES))
    peer = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del model.graph.output[-1]
    model.graph.input.append(onnx.helper.make_tensor_value_info("fed", onnx.TensorProto.FLOAT, [1, 22, "frames"]))
    for node in model.graph.node:
        node.input[:] = ["fed" if name == _PHASES_AND_MAGNITUDES else name for name in node.input]
    ours = dnnl_runtime.onnx.compile(model, engine, fallback=False)
    for inputs in samples:
        audio, spectrum, fed = peer.run(None, inputs)
        got = ours({**inputs, "fed": fed})
        yield runtimes.distance(got[_SPECTRUM], spectrum), runtimes.distance(got["waveform"], audio)
