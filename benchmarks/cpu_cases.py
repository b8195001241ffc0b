"""Layers as problems for the CPU, in each precision, with their inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import dnnl_runtime as dnnl
from benchmarks import layers


class Precision(NamedTuple):
    src: str
    weights: str
    dst: str
    has_scales: bool = False
    """One for src, one for each channel of the weights, and one for an 8-bit dst."""
    zero_points: tuple[str, ...] = ()


F32, BF16 = Precision("f32", "f32", "f32"), Precision("bf16", "bf16", "bf16")
INT8, INT8_TO_F32 = Precision("u8", "s8", "u8", has_scales=True), Precision("u8", "s8", "f32", has_scales=True)
INT8_ZERO_POINTS = Precision("s8", "s8", "s8", has_scales=True, zero_points=("src", "dst"))
INT8_SUMS = Precision("u8", "s8", "s32", zero_points=("src",))


class Case(NamedTuple):
    name: str
    pd: dnnl.PrimitiveDesc
    inputs: dict[str, np.ndarray]
    forward: Case | None = None
    """What a backward pass follows."""


def convolutions(
    network: list[layers.Conv], batch: int, precision: Precision = F32, algorithm: str = "direct"
) -> Iterator[Case]:
    for layer in network:
        groups = (layer.groups,) if layer.groups > 1 else ()
        filters = (*groups, layer.oc // layer.groups, layer.ic // layer.groups, layer.kernel, layer.kernel)
        shapes = {"src": (batch, layer.ic, layer.size, layer.size), "weights": filters, "bias": (layer.oc,)}
        shapes["dst"] = (batch, layer.oc, layer.output, layer.output)
        keywords = {"strides": layer.stride, "padding": layer.padding, "algorithm": algorithm}
        channels = 0b11 if groups else 0b1
        yield _case(f"mb{batch}{layer}", dnnl.convolution_forward, shapes, precision, channels, **keywords)


def products(shapes: list[layers.Product], precision: Precision = F32) -> Iterator[Case]:
    for shape in shapes:
        batch = (shape.batch,) if shape.batch > 1 else ()
        matrices = {"src": (shape.m, shape.k), "weights": (shape.k, shape.n), "dst": (shape.m, shape.n)}
        tensors = {name: (*batch, *dims) for name, dims in matrices.items()}
        yield _case(str(shape), dnnl.matmul, tensors, precision, channels=2 << len(batch))


def _case(
    name: str,
    describe: Callable[..., dnnl.PrimitiveDesc],
    shapes: dict[str, tuple[int, ...]],
    precision: Precision,
    channels: int,
    **keywords: Any,
) -> Case:
    """`channels` is the mask of the weights' output channels."""
    keywords |= {each: dnnl.MemoryDesc(dims, getattr(precision, each, "f32"), "any") for each, dims in shapes.items()}
    keywords["zero_points"] = dict.fromkeys(precision.zero_points, dnnl.Quant())
    if precision.has_scales:
        keywords["scales"] = {"src": dnnl.Quant(), "weights": dnnl.Quant(channels)}
        keywords["scales"] |= {"dst": dnnl.Quant()} if precision.dst != "f32" else {}
    pd = describe("cpu", **keywords, order=["cpu_numba:*"], strict=True)
    terms = math.prod(n for axis, n in enumerate(shapes["weights"]) if not channels >> axis & 1)
    generator = np.random.default_rng(0)
    inputs = {each: _random(generator, each, desc, terms) for each, desc in pd.arguments.items() if each != "dst"}
    return Case(name, pd, inputs)


def _random(generator: np.random.Generator, name: str, desc: dnnl.MemoryDesc, terms: int) -> np.ndarray:
    if name.startswith("scales"):  # An 8-bit dst then uses its range.
        size = 0.01 / math.sqrt(terms) if name == "scales[weights]" else 1
        values = generator.uniform(0.5, 1, desc.dims) * size
    elif desc.dtype.is_float:
        values = generator.standard_normal(desc.dims, np.float32)
    elif name == "src":
        values = generator.integers(0, 256, desc.dims) - 128 * (desc.dtype == "s8")
    else:  # Weights of 7 bits take as long as any, and oneDNN's sums of them do not saturate without VNNI.
        values = generator.integers(-63 if name == "weights" else 1, 64, desc.dims)
    return values.astype(desc.dtype.numpy)
