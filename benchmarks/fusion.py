"""Runs of small ops from real networks, in turns with ONNX Runtime.

    python -m benchmarks.fusion [PATTERN] [--engine ocl]

Each row is a whole call, on NumPy arrays, of a function that PyTorch has exported to ONNX. ONNX Runtime always runs on
the CPU. The ratio is its time over ours.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor
from torch.nn import functional

import dnnl_runtime.onnx
from benchmarks.timing import interleaved


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    x = x.transpose(1, 2)
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def interleaved_rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def squared_distances(x: Tensor, centres: Tensor) -> Tensor:
    return ((x - centres) * (x - centres)).sum(-1)


def residual_and_rms_norm(x: Tensor, y: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    total = x + y
    return total, total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * gamma


def norm_over_channels(x: Tensor, gamma: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    return centred / torch.sqrt(centred.square().mean(1, keepdim=True) + 1e-6) * gamma


def global_response_norm(x: Tensor, gamma: Tensor) -> Tensor:
    norms = x.square().sum((1, 2), keepdim=True).sqrt()
    return gamma * (x * (norms / (norms.mean(-1, keepdim=True) + 1e-6))) + x


def masked_mean_and_unit_length(x: Tensor, mask: Tensor) -> Tensor:
    return functional.normalize((x * mask.abs()).sum(1) / mask.abs().sum(1).clamp(min=1e-9), dim=1)


def shifted_windows(x: Tensor, y: Tensor) -> Tensor:
    return torch.roll(x + y, (-3, -3), (1, 2)).view(1, 8, 7, 8, 7, 96).transpose(2, 3).reshape(64, 49, 96)


def channel_shuffle(x: Tensor, y: Tensor) -> Tensor:
    return torch.cat([x, y.relu()], 1).view(1, 2, 58, 56, 56).transpose(1, 2).reshape(1, 116, 56, 56)


def pixel_shuffle(x: Tensor) -> Tensor:
    return functional.pixel_shuffle(x, 2).clamp(0, 1)


def decoding_of_boxes(x: Tensor, grid: Tensor, anchors: Tensor) -> Tensor:
    centre, size, scores = x.view(1, 3, 85, 40, 40).permute(0, 1, 3, 4, 2).sigmoid().split([2, 2, 81], -1)
    return torch.cat([(centre * 2 + grid) * 16, (size * 2) ** 2 * anchors, scores], -1)


def gated_activation(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


def padded_image(x: Tensor, mean: Tensor) -> Tensor:
    return functional.pad((x.permute(0, 3, 1, 2) / 255 - mean) * 4, (3, 3, 3, 3), mode="reflect")


CASES: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    rotary_embedding: [(1, 512, 16, 64), (512, 64), (512, 64)],
    interleaved_rotary_embedding: [(1, 16, 512, 64), (512, 32), (512, 32)],
    squared_distances: [(256, 1, 128), (256, 128)],
    residual_and_rms_norm: [(512, 1024), (512, 1024), (1024,)],
    norm_over_channels: [(1, 96, 56, 56), (96, 1, 1)],
    global_response_norm: [(1, 56, 56, 384), (384,)],
    masked_mean_and_unit_length: [(16, 128, 384), (16, 128, 1)],
    shifted_windows: [(1, 56, 56, 96), (1, 56, 56, 96)],
    channel_shuffle: [(1, 58, 56, 56), (1, 58, 56, 56)],
    pixel_shuffle: [(1, 12, 256, 256)],
    decoding_of_boxes: [(1, 255, 40, 40), (40, 40, 2), (3, 1, 1, 2)],
    gated_activation: [(512, 3072)],
    padded_image: [(1, 480, 640, 3), (3, 1, 1)],
}


def exported(function: Callable[..., Any], inputs: dict[str, Any]) -> Any:
    module = torch.nn.Module()
    module.forward = function
    example = tuple(map(torch.from_numpy, inputs.values()))
    return torch.onnx.export(module.eval(), example, input_names=list(inputs), verbose=False).model_proto


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name has this text")
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    args, rng, ratios = parser.parse_args(), np.random.default_rng(0), []
    print("| Case | Steps | Ours, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|---|")
    for function, shapes in CASES.items():
        if args.pattern not in (name := function.__name__.replace("_", " ")):
            continue
        inputs = {f"x{number}": rng.standard_normal(shape, np.float32) for number, shape in enumerate(shapes)}
        model = exported(function, inputs)
        compiled = dnnl_runtime.onnx.compile(model, args.engine, fallback=False)
        peer = partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None, inputs)
        for got, want in zip(compiled(inputs).values(), peer(), strict=True):
            assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want), name
        ours, theirs = interleaved([partial(compiled, inputs), peer], args.rounds)
        ratios.append(theirs / ours)
        times = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratios[-1]:.2f}"
        print(f"| {name.capitalize()} | {len(compiled.steps)} | {times} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
