"""The OpenCL plugin beside PyTorch on one NVIDIA GPU. A ratio is PyTorch's time over ours, so above 1 we are faster.

python -m benchmarks.ocl_gpu [SUITE...] [--rounds N]

Both sides work on the same random f32 data, which is on the device beforehand, and are timed by the device's clock.
TF32 is off; cuDNN tunes itself and gets the better of its two layouts.
"""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F

import dnnl_runtime as dnnl
from benchmarks import layers

_TOLERANCE = 1e-5
_CALLS_PER_BURST = 10
_GIB_OF_FLOATS = 2**28


class Case(NamedTuple):
    name: str
    pd: dnnl.PrimitiveDesc
    inputs: dict[str, torch.Tensor]
    peers: list[Callable[[], torch.Tensor]]
    """Where PyTorch can be asked in several ways, the fastest counts."""


def _random(**shapes: tuple[int, ...]) -> dict[str, torch.Tensor]:
    return {name: torch.randn(shape, device="cuda") for name, shape in shapes.items()}


def _descs(inputs: dict[str, torch.Tensor], tag: str | None = None) -> dict[str, dnnl.MemoryDesc]:
    return {name: dnnl.MemoryDesc(tensor.shape, "f32", tag) for name, tensor in inputs.items()}


def products(*shapes: layers.Product) -> Iterator[Case]:
    for shape in shapes:
        inputs = _random(src=(shape.m, shape.k), weights=(shape.k, shape.n))
        peer = functools.partial(torch.matmul, *inputs.values())
        yield Case(str(shape), dnnl.matmul("gpu", **_descs(inputs)), inputs, [peer])


def convolutions(network: list[layers.Conv], batch: int) -> Iterator[Case]:
    for layer in network:
        filters = (layer.oc, layer.ic, layer.kernel, layer.kernel)
        inputs = _random(src=(batch, layer.ic, layer.size, layer.size), weights=filters)
        pd = dnnl.convolution_forward("gpu", **_descs(inputs, "any"), strides=layer.stride, padding=layer.padding)
        peers = [
            functools.partial(F.conv2d, *tensors, stride=layer.stride, padding=layer.padding)
            for layout in (torch.contiguous_format, torch.channels_last)
            for tensors in [[tensor.contiguous(memory_format=layout) for tensor in inputs.values()]]
        ]
        yield Case(f"mb{batch}{layer}", pd, inputs, peers)


def eltwise() -> Iterator[Case]:
    inputs = _random(src=(_GIB_OF_FLOATS,))
    functions = {"relu": F.relu, "gelu_erf": F.gelu, "tanh": torch.tanh, "swish": F.silu, "exp": torch.exp}
    for algorithm, function in functions.items():
        pd = dnnl.eltwise_forward("gpu", **_descs(inputs), algorithm=algorithm)
        yield Case(algorithm, pd, inputs, [functools.partial(function, inputs["src"])])


def binary() -> Iterator[Case]:
    image = (64, 256, 128, 128)
    for algorithm, other in (("add", image), ("div", image), ("mul", (1, 256, 1, 1))):
        inputs = _random(src0=image, src1=other)
        pd = dnnl.binary("gpu", **_descs(inputs), algorithm=algorithm)
        peer = functools.partial(getattr(torch, algorithm), *inputs.values())
        yield Case(f"{algorithm} {'x'.join(map(str, other))}", pd, inputs, [peer])


def softmax() -> Iterator[Case]:
    rows = [(_GIB_OF_FLOATS // length, length) for length in (32, 128, 1000, 1024, 4096, 16384, 50257, 262144)]
    for shape in [*rows, (64, 256, 16384)]:
        inputs = _random(src=shape)
        pd = dnnl.softmax_forward("gpu", **_descs(inputs), axis=1)
        yield Case("x".join(map(str, shape)), pd, inputs, [functools.partial(torch.softmax, inputs["src"], 1)])


SUITES: dict[str, Callable[[], Iterator[Case]]] = {
    "matmul": lambda: products(layers.Product(1, 4096, 4096, 4096)),
    "other-matmuls": lambda: products(
        *(layers.Product(1, size, size, size) for size in (1024, 2048, 3001, 8192)), *layers.bert_dense(8192, 1024)
    ),
    "resnet50-64": lambda: convolutions(layers.resnet50(), 64),
    "eltwise": eltwise,
    "binary": binary,
    "softmax": softmax,
}


def _peer_seconds(peer: Callable[[], torch.Tensor]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    peer()  # The device is busy when the clock starts, so that it does not time Python.
    start.record()
    for _ in range(_CALLS_PER_BURST):
        peer()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / _CALLS_PER_BURST


def measure(case: Case, rounds: int) -> tuple[float, float, float]:
    """Our seconds, PyTorch's, and the relative distance between the results."""
    pd, stream = case.pd, dnnl.Stream(case.pd.engine, profiling=True)
    memories = {name: dnnl.asmemory(x.cpu().numpy()).to(pd.desc(name), pd.engine) for name, x in case.inputs.items()}
    dst = dnnl.Memory(pd.desc("dst"), pd.engine)
    launches = dnnl.Primitive(pd).bind({**memories, "dst": dst})

    def our_seconds() -> float:
        stream.submit(launches)
        return stream.submit(launches * _CALLS_PER_BURST).seconds / _CALLS_PER_BURST

    rivals = [our_seconds, *(functools.partial(_peer_seconds, peer) for peer in case.peers)]
    _warm_up, *bursts = ([rival() for rival in rivals] for _ in range(rounds + 1))
    ours, *theirs = map(statistics.median, zip(*bursts, strict=True))
    return ours, min(theirs), _distance(torch.from_numpy(dst.numpy()).cuda(), case.peers[0]())


def _distance(got: torch.Tensor, want: torch.Tensor) -> float:
    """In relative norm. A GiB of random divisors holds a few zeros, whose quotients must be equal."""
    difference, finite = torch.where(got == want, 0, got - want), torch.where(want.isfinite(), want, 0)
    return float(torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(finite))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    for suite in set(options.suites) - SUITES.keys():
        parser.error(f"there is no suite {suite!r}, only {', '.join(SUITES)}")

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    engine = dnnl.Engine("gpu")
    peer = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{engine.name}, driver {engine.capabilities['driver']}; {peer}")
    for suite in options.suites or SUITES:
        print(f"\n{suite:34}{'ours ms':>9}{'peer ms':>9}{'ratio':>7}{'error':>9}")
        ratios = []
        for case in SUITES[suite]():
            ours, theirs, error = measure(case, options.rounds)
            if not error <= _TOLERANCE:
                raise SystemExit(f"{case.name}: the results differ by {error:.1e}")
            ratios.append(theirs / ours)
            print(f"{case.name:34}{ours * 1e3:9.3f}{theirs * 1e3:9.3f}{ratios[-1]:7.2f}{error:9.0e}  {case.pd.details}")
        print(f"{'geometric mean':52}{statistics.geometric_mean(ratios):7.2f}")


if __name__ == "__main__":
    main()
