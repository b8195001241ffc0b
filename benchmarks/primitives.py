"""The composed primitives beside PyTorch, in f32. A ratio is PyTorch's time over ours, so above 1 we are faster.

python -m benchmarks.primitives [--engine cpu|gpu] [--rounds N] [WORD...]

Only cases with one of the words in their name run. On a GPU, batches are 16 times as large.
"""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import dnnl_runtime as dnnl
from benchmarks import timing

_TOLERANCE = 1e-4
_CALLS_PER_BURST = 5
aten = torch.ops.aten


class Case(NamedTuple):
    name: str
    describe: Callable[..., dnnl.PrimitiveDesc]
    keywords: dict[str, Any]
    inputs: dict[str, torch.Tensor]
    peer: Callable[[], torch.Tensor]
    """It gives the primitive's first output."""


def md(tensor: torch.Tensor) -> dnnl.MemoryDesc:
    return dnnl.MemoryDesc(tensor.shape, str(tensor.dtype).removeprefix("torch."), strides=tensor.stride())


def image(*shape: int, last: bool = True) -> torch.Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)


def rows(batch: int) -> Iterator[Case]:
    x, dd, gain, shift = (
        torch.randn(512 * batch, 768),
        torch.randn(512 * batch, 768),
        torch.randn(768),
        torch.randn(768),
    )
    affine, y = {"use_scale": True, "use_shift": True}, torch.softmax(x, 1)
    _, mean, inverse = aten.native_layer_norm(x, [768], gain, shift, 1e-5)
    statistics = {"mean": mean[:, 0], "variance": x.var(1, correction=0)}
    gradients = {"diff_src": md(x), "diff_dst": md(x)}
    yield Case("softmax", dnnl.softmax_forward, {"src": md(x), "axis": 1}, {"src": x}, lambda: torch.softmax(x, 1))
    yield Case(
        "softmax backward",
        dnnl.softmax_backward,
        {**gradients, "dst": md(x), "axis": 1},
        {"dst": y, "diff_dst": dd},
        lambda: aten._softmax_backward_data(dd, y, 1, x.dtype),
    )
    yield Case(
        "layer norm",
        dnnl.layer_normalization_forward,
        {"src": md(x), **affine},
        {"src": x, "scale": gain, "shift": shift},
        lambda: F.layer_norm(x, [768], gain, shift),
    )
    yield Case(
        "layer norm backward",
        dnnl.layer_normalization_backward,
        {**gradients, "src": md(x), **affine},
        {"src": x, "diff_dst": dd, "scale": gain, **statistics},
        lambda: aten.native_layer_norm_backward(dd, x, [768], mean, inverse, gain, shift, [True] * 3)[0],
    )
    yield Case(
        "gelu backward",
        dnnl.eltwise_backward,
        {**gradients, "src": md(x), "algorithm": "gelu_erf"},
        {"src": x, "diff_dst": dd},
        lambda: aten.gelu_backward(dd, x),
    )
    for name, dims, axes in (("rows", (len(x), 1), [1]), ("columns", (1, 768), [0]), ("everything", (1, 1), [0, 1])):
        keywords = {"src": md(x), "dst": dnnl.MemoryDesc(dims), "algorithm": "sum"}
        yield Case(f"sum of {name}", dnnl.reduction, keywords, {"src": y}, functools.partial(y.sum, axes, keepdim=True))
    indices = torch.randint(len(x), (len(x),))
    yield Case(
        "gather",
        dnnl.gather,
        {"src": md(x), "indices": md(indices)},
        {"src": x, "indices": indices},
        lambda: F.embedding(indices, x),
    )


def images(batch: int, last: bool) -> Iterator[Case]:
    layout, shape = "nhwc" if last else "nchw", (2 * batch, 64, 56, 56)
    x, dd, gain, shift = image(*shape, last=last), image(*shape, last=last), torch.randn(64), torch.randn(64)
    affine, inputs = {"src": md(x), "use_scale": True, "use_shift": True}, {"src": x, "scale": gain, "shift": shift}
    _, mean, inverse = aten.native_batch_norm(x, gain, shift, None, None, True, 0.1, 1e-5)
    statistics = {"mean": mean, "variance": x.var((0, 2, 3), correction=0)}
    yield Case(
        f"batch norm {layout}",
        dnnl.batch_normalization_forward,
        affine,
        inputs,
        lambda: F.batch_norm(x, None, None, gain, shift, True),
    )
    yield Case(
        f"batch norm backward {layout}",
        dnnl.batch_normalization_backward,
        {"diff_src": md(x), "diff_dst": md(x), **affine},
        {"src": x, "diff_dst": dd, "scale": gain, **statistics},
        lambda: aten.native_batch_norm_backward(dd, x, gain, None, None, mean, inverse, True, 1e-5, [True] * 3)[0],
    )
    yield Case(
        f"group norm {layout}",
        dnnl.group_normalization_forward,
        {**affine, "groups": 4},
        inputs,
        lambda: F.group_norm(x, 4, gain, shift),
    )
    yield Case(
        f"linear resampling {layout}",
        dnnl.resampling_forward,
        {"src": md(x), "factors": 2, "algorithm": "linear"},
        {"src": x},
        lambda: F.interpolate(x, scale_factor=2, mode="bilinear"),
    )
    small = F.avg_pool2d(x, 3, 2)
    window = {"kernel": 3, "strides": 2, "algorithm": "avg_include_padding"}
    yield Case(
        f"pooling {layout}", dnnl.pooling_forward, {"src": md(x), **window}, {"src": x}, lambda: F.avg_pool2d(x, 3, 2)
    )
    yield Case(
        f"pooling backward {layout}",
        dnnl.pooling_backward,
        {"diff_src": md(x), "diff_dst": md(small), **window},
        {"diff_dst": small},
        lambda: aten.avg_pool2d_backward(small, x, [3, 3], [2, 2], [0, 0], False, True, None),
    )
    yield Case(
        f"concat {layout}",
        dnnl.concat,
        {"srcs": [md(x)] * 2, "axis": 1},
        {"srcs[0]": x, "srcs[1]": dd},
        lambda: torch.cat([x, dd], 1),
    )


def gradients(batch: int, ic: int, oc: int, size: int, kernel: int, stride: int) -> Iterator[Case]:
    x, w = image(4 * batch, ic, size, size), image(oc, ic, kernel, kernel)
    dd, window = F.conv2d(x, w, None, stride, kernel // 2).normal_(), {"strides": stride, "padding": kernel // 2}
    name = f"ic{ic}ih{size}oc{oc}kh{kernel}sh{stride}"

    def peer(which: int) -> torch.Tensor:
        wanted = [which == 0, which == 1, False]
        return aten.convolution_backward(
            dd, x, w, None, [stride] * 2, [kernel // 2] * 2, [1, 1], False, [0, 0], 1, wanted
        )[which]

    yield Case(
        f"conv data {name}",
        dnnl.convolution_backward_data,
        {"diff_src": md(x), "weights": md(w), "diff_dst": md(dd), **window},
        {"weights": w, "diff_dst": dd},
        lambda: peer(0),
    )
    yield Case(
        f"conv weights {name}",
        dnnl.convolution_backward_weights,
        {"src": md(x), "diff_weights": md(w), "diff_dst": md(dd), **window},
        {"src": x, "diff_dst": dd},
        lambda: peer(1),
    )


def sequences(batch: int) -> Iterator[Case]:
    q, k, v = torch.randn(3, max(batch // 4, 1), 12, 1024, 64)
    for causal in (False, True):
        keywords = {"query": md(q), "key": md(k), "value": md(v), "causal": causal}
        peer = functools.partial(F.scaled_dot_product_attention, q, k, v, is_causal=causal)
        yield Case(
            "causal attention" if causal else "attention",
            dnnl.attention,
            keywords,
            {"query": q, "key": k, "value": v},
            peer,
        )

    lstm, x = torch.nn.LSTM(512, 512, bias=False), torch.randn(32, 16 * batch, 512)
    weights = [each.detach().T.reshape(1, 1, 512, 4, 512).contiguous() for each in lstm.parameters()]
    inputs = {"src_layer": x, "weights_layer": weights[0], "weights_iter": weights[1]}
    yield Case("lstm", dnnl.lstm_forward, {name: md(each) for name, each in inputs.items()}, inputs, lambda: lstm(x)[0])

    a, b = torch.randn(384 * batch, 768), torch.randn(768, 768)
    keywords = {"src": dnnl.MemoryDesc((dnnl.RUNTIME_DIM, 768)), "weights": dnnl.MemoryDesc(b.shape, "f32", "any")}
    yield Case("matmul with runtime rows", dnnl.matmul, keywords, {"src": a, "weights": b}, lambda: a @ b)


def cases(batch: int) -> Iterator[Case]:
    yield from rows(batch)
    yield from (case for last in (True, False) for case in images(batch, last))
    for layer in ((64, 64, 56, 3, 1), (256, 256, 14, 3, 1), (512, 128, 28, 1, 1), (128, 128, 56, 3, 2)):
        yield from gradients(batch, *layer)
    yield from sequences(batch)


def measure(case: Case, engine: dnnl.Engine, rounds: int) -> tuple[float, float]:
    """Our seconds and PyTorch's, once it is certain that the results agree."""
    pd, stream, want = case.describe(engine, **case.keywords), dnnl.Stream(engine), case.peer().cpu()
    memories = {}
    for name, desc in pd.arguments.items():
        given = case.inputs.get(name, want)
        memories[name] = dnnl.Memory(dnnl.MemoryDesc(given.shape) if desc.is_runtime else desc, engine)
        if name in case.inputs:
            memories[name].write(given.cpu().numpy())
    launches = dnnl.Primitive(pd).bind(memories)
    calls = 1 if engine.is_host else _CALLS_PER_BURST

    def ours() -> None:
        stream.submit(launches * calls).wait()

    def theirs() -> None:
        for _ in range(calls):
            case.peer()
        if not engine.is_host:
            torch.cuda.synchronize()

    ours()
    error = float((torch.from_numpy(memories[pd.outputs[0]].numpy()) - want).norm() / want.norm())
    if not error <= _TOLERANCE:
        raise SystemExit(f"{case.name}: the results differ by {error:.1e}")
    our_seconds, their_seconds = timing.interleaved([ours, theirs], rounds)
    return our_seconds / calls, their_seconds / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--engine", default="cpu", choices=("cpu", "gpu"))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    engine, ratios = dnnl.Engine(options.engine), []
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    print(f"{engine.name}; PyTorch {torch.__version__}\n{'':40}{'ours ms':>9}{'peer ms':>9}{'ratio':>7}")
    generated = cases(2 if engine.is_host else 32)
    while True:
        with torch.device("cpu" if engine.is_host else "cuda"):  # Only for making tensors: it slows every call.
            case = next(generated, None)
        if case is None:
            break
        if not options.words or any(word in case.name for word in options.words):
            with torch.no_grad():
                ours, theirs = measure(case, engine, options.rounds)
            ratios.append(theirs / ours)
            print(f"{case.name:40}{ours * 1e3:9.3f}{theirs * 1e3:9.3f}{ratios[-1]:7.2f}", flush=True)
    print(f"{'median':58}{statistics.median(ratios):7.2f}")


if __name__ == "__main__":
    main()
