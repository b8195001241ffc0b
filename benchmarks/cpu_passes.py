"""The CPU's cases beyond forward products: gradients, LSTM, and the primitives that only stream through memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import dnnl_runtime as dnnl
from benchmarks import layers
from benchmarks.cpu_cases import Case
from dnnl_runtime import MemoryDesc
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.testing.data import random_inputs

_ROWS = ((128, 768), (4096, 768), (512, 4096))
_IMAGES = ((1, 64, 56, 56), (8, 256, 56, 56), (8, 1024, 14, 14))
DEPTHWISE = [
    layers.Conv(ic=channels, size=size, oc=channels, kernel=3, stride=stride, groups=channels)
    for channels, size, strides in (
        *((32, 112, (1,)), (96, 112, (2,)), (144, 56, (1, 2)), (192, 28, (1, 2))),
        *((384, 14, (1,)), (576, 14, (1, 2)), (960, 7, (1,))),
    )
    for stride in strides
]
"""Those of MobileNetV2."""


def gradients(network: list[layers.Conv], batch: int, of: str, algorithm: str = "direct") -> Iterator[Case]:
    for layer in network:
        groups = (layer.groups,) if layer.groups > 1 else ()
        dims = {
            "src": (batch, layer.ic, layer.size, layer.size),
            "weights": (*groups, layer.oc // layer.groups, layer.ic // layer.groups, layer.kernel, layer.kernel),
            "dst": (batch, layer.oc, layer.output, layer.output),
        }
        descs = {name: MemoryDesc(each, "f32", "any") for name, each in dims.items()}
        window = {"strides": layer.stride, "padding": layer.padding, "algorithm": algorithm}
        forward = _case("", dnnl.convolution_forward, **descs, **window, prop_kind="forward_training")
        derived = ("dst", "src" if of == "data" else "weights")
        descs = {f"diff_{name}" if name in derived else name: desc for name, desc in descs.items()}
        case = _case(f"mb{batch}{layer}", getattr(dnnl, f"convolution_backward_{of}"), **descs, **window)
        yield case._replace(forward=forward)


def lstms() -> Iterator[Case]:
    for steps, batch, width in ((50, 1, 256), (50, 16, 512), (25, 64, 1024)):
        weights = MemoryDesc((1, 1, width, 4, width), "f32", "any")
        descs = {"weights_layer": weights, "weights_iter": weights, "bias": MemoryDesc((1, 1, 4, width))}
        yield _case(
            f"t{steps}mb{batch}sic{width}", dnnl.lstm_forward, src_layer=MemoryDesc((steps, batch, width)), **descs
        )


def softmaxes() -> Iterator[Case]:
    for dims in ((12 * 128, 128), (16 * 384, 384), (64, 1000), (32, 50257)):
        yield _on(dims, "abx", "softmax", dnnl.softmax_forward, axis=1)
    yield _on((64, 1000), "abx", "log softmax", dnnl.softmax_forward, axis=1, algorithm="log")
    yield _on((4, 21, 128, 128), "abx", "softmax", dnnl.softmax_forward, axis=1)


def norms() -> Iterator[Case]:
    affine = {"use_scale": True, "use_shift": True}
    for dims in _ROWS:
        yield _on(dims, "abx", "layer", dnnl.layer_normalization_forward, **affine)
    for dims in _IMAGES:
        yield _on(dims, "axb", "batch", dnnl.batch_normalization_forward, use_global_stats=True, **affine)
        yield _on(
            dims, "axb", "batch, training", dnnl.batch_normalization_forward, prop_kind="forward_training", **affine
        )
    yield _on((2, 320, 64, 64), "axb", "group", dnnl.group_normalization_forward, groups=32, **affine)


def training_passes() -> Iterator[Case]:
    affine = {"use_scale": True, "use_shift": True}
    for dims in ((8, 32, 112, 112), (8, 64, 56, 56), *_IMAGES[1:], (8, 2048, 7, 7)):
        yield from _both_ways(dims, "axb", "batch_normalization", **affine)
    for dims in ((1024, 768), *_ROWS[1:]):
        yield from _both_ways(dims, "abx", "layer_normalization", **affine)
    yield from _both_ways((8, 64, 112, 112), "axb", "pooling", algorithm="max", kernel=3, strides=2, padding=1)
    yield from _both_ways((8 * 12 * 128, 128), "abx", "softmax", axis=1)
    yield from _both_ways((128, 50257), "abx", "softmax", axis=1, algorithm="log")


def _both_ways(dims: tuple[int, ...], tag: str, kind: str, **keywords: Any) -> Iterator[Case]:
    forward = _on(dims, tag, kind, getattr(dnnl, f"{kind}_forward"), prop_kind="forward_training", **keywords)
    backward = _case(f"{forward.name} backward", getattr(dnnl, f"{kind}_backward"), hint=forward.pd)
    if "workspace" in backward.inputs:
        memories = {name: dnnl.Memory(desc) for name, desc in forward.pd.arguments.items()}
        memories["src"].write(forward.inputs["src"])
        dnnl.Primitive(forward.pd).execute(dnnl.Stream("cpu"), **memories).wait()
        backward.inputs["workspace"] = memories["workspace"].numpy().copy()
    yield from (forward, backward._replace(forward=forward))


def eltwises() -> Iterator[Case]:
    for algorithm in ("relu", "gelu_erf", "gelu_tanh", "tanh", "logistic", "exp", "swish"):
        for dims in _ROWS[:2]:
            yield _on(dims, "abx", algorithm, dnnl.eltwise_forward, algorithm=algorithm)


def poolings() -> Iterator[Case]:
    windows = [
        ((64, 112, 112), "max", 3, 2, 1),
        ((128, 112, 112), "max", 2, 2, 0),
        ((256, 35, 35), "avg_exclude_padding", 3, 1, 1),
        ((2048, 7, 7), "avg_include_padding", 7, 1, 0),
    ]
    for batch in (1, 8):
        for dims, algorithm, kernel, stride, padding in windows:
            window = {"kernel": kernel, "strides": stride, "padding": padding, "algorithm": algorithm}
            yield _on((batch, *dims), "axb", f"{algorithm[:3]} k{kernel}s{stride}", dnnl.pooling_forward, **window)


def reorders() -> Iterator[Case]:
    changes = [
        (dims, *tags, "f32") for dims in _IMAGES[:2] for tags in (("abx", "axb"), ("axb", "abx"), ("abx", "aBx16b"))
    ]
    changes += [((256, 256, 3, 3), "abx", "ABx16b16a", "f32"), ((2048, 2048), "ab", "ba", "f32")]
    changes += [(_IMAGES[1], "axb", "axb", dtype) for dtype in ("bf16", "s8")]
    for dims, source, target, dtype in changes:
        yield _on(dims, source, f"to {dtype} {target}", dnnl.reorder, dst=MemoryDesc(dims, dtype, target))


def _on(
    dims: tuple[int, ...], tag: str, name: str, describe: Callable[..., dnnl.PrimitiveDesc], **keywords: Any
) -> Case:
    src = MemoryDesc(dims, "f32", tag)
    return _case(f"{'x'.join(map(str, dims))} {src.tag} {name}", describe, src=src, **keywords)


def _case(name: str, describe: Callable[..., dnnl.PrimitiveDesc], **keywords: Any) -> Case:
    pd = describe("cpu", **keywords, order=["cpu_numba:*"], strict=True)
    return Case(name, pd, random_inputs(problem_of(pd)))
