"""Single primitives, each with the ways in which PyTorch computes the same."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import dnnl_runtime as dnnl
from benchmarks import layers
from dnnl_runtime import MemoryDesc

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "s8": torch.int8, "s32": torch.int32}
_GIB = 2**30
_GROUP = 128

Peer = Callable[[], torch.Tensor | Sequence[torch.Tensor]]
Describe = functools.partial[dnnl.PrimitiveDesc]


class Case(NamedTuple):
    name: str
    describe: Describe
    peers: Callable[..., Iterable[Peer]]
    """From the inputs by name. Of several ways, the fastest counts."""
    is_beside_copy: bool = False
    """Whether PyTorch only checks the result, and the time to beat is that of copying as many bytes."""
    uses_autograd: bool = False
    """Whether the peers go back through a forward pass that has run already, which no CUDA graph can capture."""


def compile(describe: Describe) -> None:
    dnnl.Primitive(describe())


def _case(name: str, function: Callable[..., Any], peers: Callable[..., Sequence[Peer]], **keywords: Any) -> Case:
    return Case(name, functools.partial(function, "gpu", **keywords), peers)


def _pass(name: str, function: Callable[..., Any], peer: Callable[..., torch.Tensor], **keywords: Any) -> Case:
    case = _case(name, function, lambda **inputs: [lambda: peer(*inputs.values())], **keywords)
    return case._replace(is_beside_copy=True)


def _label(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


def cubes(*sizes: int) -> list[layers.Product]:
    return [layers.Product(1, size, size, size) for size in sizes]


def products(shapes: Sequence[layers.Product], *dtypes: str, fpmath: str = "strict") -> Iterator[Case]:
    """Ours are row-major; cuBLAS gets the weights either way."""

    def multiply(src: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        torch.backends.cuda.matmul.allow_tf32 = fpmath == "tf32"
        product = src @ weights if src.is_floating_point() else torch._int_mm(src, weights)
        torch.backends.cuda.matmul.allow_tf32 = False
        return product

    def peers(src: torch.Tensor, weights: torch.Tensor) -> list[Peer]:
        return [functools.partial(multiply, src, each) for each in (weights, weights.T.contiguous().T)]

    for dtype in dtypes:
        for shape in shapes:
            descs = {
                "src": MemoryDesc((shape.m, shape.k), dtype),
                "weights": MemoryDesc((shape.k, shape.n), dtype, "any" if dtype == "s8" or fpmath == "tf32" else None),
                "dst": MemoryDesc((shape.m, shape.n), "s32" if dtype == "s8" else dtype),
            }
            yield _case(f"{dtype} {shape}", dnnl.matmul, peers, **descs, fpmath=fpmath)


def dense_layers(shapes: Sequence[layers.Product]) -> Iterator[Case]:
    def peers(src: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> list[Peer]:
        by_line = weights.T.contiguous()
        return [lambda: F.gelu(F.linear(src, by_line, bias[0])), lambda: F.gelu(torch.addmm(bias[0], src, weights))]

    for shape in shapes:
        dims = {"src": (shape.m, shape.k), "weights": (shape.k, shape.n), "bias": (1, shape.n)}
        descs = {name: MemoryDesc(each, "f16", "any" if name == "weights" else None) for name, each in dims.items()}
        yield _case(str(shape), dnnl.matmul, peers, **descs, post_ops=[dnnl.post.eltwise("gelu_erf")])


def one_row(*dtypes: str) -> Iterator[Case]:
    """A language model's layers, with a scale for every 128 integers."""

    def peer(src: torch.Tensor, weights: torch.Tensor, scales: torch.Tensor | None = None) -> torch.Tensor:
        return src.float() @ (weights.float() * (1 if scales is None else scales.repeat_interleave(_GROUP, 0)))

    for dtype in dtypes:
        for k, n in ((8192, 28672), (28672, 8192)):
            descs = {"src": MemoryDesc((1, k), "f16"), "weights": MemoryDesc((k, n), dtype, "any")}
            scales = {} if dtype == "f16" else {"weights": dnnl.Quant(3, (_GROUP, 1), "f16")}
            yield _pass(f"{dtype} {k}x{n}", dnnl.matmul, peer, **descs, dst=MemoryDesc((1, n), "f16"), scales=scales)


def _in_both_layouts(function: Callable[..., torch.Tensor]) -> Callable[..., list[Peer]]:
    def peers(**inputs: torch.Tensor) -> list[Peer]:
        return [
            functools.partial(function, **{name: x.contiguous(memory_format=layout) for name, x in inputs.items()})
            for layout in (torch.contiguous_format, torch.channels_last)
        ]

    return peers


def convolutions(network: Sequence[layers.Conv], batch: int, dtype: str, towards: str = "dst") -> Iterator[Case]:
    for layer in network:
        yield _convolution(layer, batch, dtype, towards)


def _convolution(layer: layers.Conv, batch: int, dtype: str, towards: str) -> Case:
    filters = (layer.oc // layer.groups, layer.ic // layer.groups, layer.kernel, layer.kernel)
    dims = (batch, layer.ic, layer.size, layer.size), (batch, layer.oc, layer.output, layer.output)
    src, weights, dst = (
        MemoryDesc(each, dtype, "any") for each in (dims[0], (layer.groups,) * (layer.groups > 1) + filters, dims[1])
    )
    name, window = f"mb{batch}{layer}", {"strides": layer.stride, "padding": layer.padding}
    shape, options = (layer.oc, *filters[1:]), (layer.stride, layer.padding, 1, layer.groups)
    if towards == "dst":
        both = _in_both_layouts(lambda src, weights: F.conv2d(src, weights, None, *options))
        peers = lambda src, weights: both(src=src, weights=weights.reshape(shape))  # noqa: E731
        return _case(name, dnnl.convolution_forward, peers, src=src, weights=weights, **window)
    if towards == "src":
        peers = _in_both_layouts(
            lambda diff_dst, weights: torch.nn.grad.conv2d_input(dims[0], weights, diff_dst, *options)
        )
        descs: Mapping[str, MemoryDesc] = {"diff_src": src, "weights": weights, "diff_dst": dst}
        return _case(name, dnnl.convolution_backward_data, peers, **descs, **window)
    peers = _in_both_layouts(lambda src, diff_dst: torch.nn.grad.conv2d_weight(src, shape, diff_dst, *options))
    return _case(name, dnnl.convolution_backward_weights, peers, src=src, diff_weights=weights, diff_dst=dst, **window)


def attention(*, causal: bool) -> Iterator[Case]:
    def attend(backend: SDPBackend, *inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*inputs, is_causal=causal)

    def peers(**inputs: torch.Tensor) -> list[Peer]:
        backends = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
        return [functools.partial(attend, backend, *inputs.values()) for backend in backends]

    for size in (64, 128):
        desc = MemoryDesc((4, 2048 // size, 4096, size), "f16")
        yield _case(_label(desc.dims), dnnl.attention, peers, query=desc, key=desc, value=desc, causal=causal)


def attention_gradients(fpmath: str) -> Iterator[Case]:
    """The peers' forward pass replaces the random `dst` and `statistics`."""

    def peers(causal: bool, **inputs: torch.Tensor) -> Iterator[Peer]:
        leaves = [inputs[name].detach().requires_grad_() for name in ("query", "key", "value")]
        dst, statistics, *_ = torch.ops.aten._scaled_dot_product_flash_attention(*leaves, is_causal=causal)
        inputs["dst"].copy_(dst)
        inputs["statistics"].copy_(statistics)
        for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
            with torch.enable_grad(), sdpa_kernel(backend):
                dst = F.scaled_dot_product_attention(*leaves, is_causal=causal)
            yield functools.partial(torch.autograd.grad, dst, leaves, inputs["diff_dst"], retain_graph=True)

    for size, causal in itertools.product((64, 128), (False, True)):
        desc = MemoryDesc((4, 2048 // size, 4096, size), "f16")
        describe = functools.partial(dnnl.attention_backward, "gpu", *[desc] * 8, causal=causal, fpmath=fpmath)
        yield Case(
            _label(desc.dims) + ", causal" * causal, describe, functools.partial(peers, causal), uses_autograd=True
        )


def _gib(dtype: str, *inner: int, tag: str | None = None) -> MemoryDesc:
    return MemoryDesc((_GIB // MemoryDesc(inner, dtype).nbytes, *inner), dtype, tag)


def eltwise() -> Iterator[Case]:
    for dtype in ("f32", "f16"):
        for algorithm, peer in {"relu": F.relu, "gelu_erf": F.gelu, "tanh": torch.tanh, "swish": F.silu}.items():
            yield _pass(f"{dtype} {algorithm}", dnnl.eltwise_forward, peer, src=_gib(dtype), algorithm=algorithm)


def binary() -> Iterator[Case]:
    for dtype in ("f32", "f16"):
        image = _gib(dtype, 256, 128, 128)
        for algorithm, other in (("add", image), ("mul", MemoryDesc((1, 256, 1, 1), dtype))):
            name = f"{dtype} {algorithm} {_label(other.dims)}"
            yield _pass(name, dnnl.binary, getattr(torch, algorithm), src0=image, src1=other, algorithm=algorithm)


def softmax() -> Iterator[Case]:
    for dtype in ("f32", "f16"):
        for src in (_gib(dtype, length) for length in (128, 1000, 4096, 32000)):
            peer = functools.partial(torch.softmax, dim=1)
            yield _pass(f"{dtype} {_label(src.dims)}", dnnl.softmax_forward, peer, src=src, axis=1)


def layer_norm() -> Iterator[Case]:
    def peer(src: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return F.layer_norm(src.float(), scale.shape, scale, shift)

    for dtype in ("f32", "f16"):
        for src in (_gib(dtype, length) for length in (768, 1024, 4096, 12288)):
            name, affine = f"{dtype} {_label(src.dims)}", {"use_scale": True, "use_shift": True}
            yield _pass(name, dnnl.layer_normalization_forward, peer, src=src, **affine)


def reorder() -> Iterator[Case]:
    image, matrix = (256, 56, 56), (16384,)
    for types, inner, tags in (
        (("f32", "f32"), matrix, ("ab", "ba")),
        (("f16", "f16"), matrix, ("ab", "ba")),
        (("f32", "f32"), image, ("nchw", "nhwc")),
        (("f16", "f16"), image, ("nhwc", "nchw")),
        (("f32", "f16"), image, ("nchw", "nhwc")),
        (("f32", "f32"), image, ("nchw", "nChw16c")),
        (("f32", "bf16"), matrix, ("ab", "ab")),
    ):
        src = _gib(types[0], *inner, tag=tags[0])
        name, dst = f"{types[0]} {tags[0]} to {types[1]} {tags[1]}", MemoryDesc(src.dims, types[1], tags[1])
        yield _pass(name, dnnl.reorder, lambda src: src, src=src, dst=dst)
