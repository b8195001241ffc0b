"""Two calls beside PyTorch's eager mode: long attention, and a convolution so small that only the call counts.

python -m benchmarks.eager attention|tiny
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

import dnnl_runtime as dnnl
from benchmarks.records import Record
from benchmarks.timing import interleaved


def attention() -> None:
    inputs = dict(zip(("query", "key", "value"), torch.randn(3, 1, 12, 2048, 64), strict=True))
    pd = dnnl.attention("cpu", *[dnnl.MemoryDesc((1, 12, 2048, 64))] * 3)
    _measure("attention", pd, inputs, functools.partial(F.scaled_dot_product_attention, *inputs.values()))
    for length in (2048, 8192):
        pd = dnnl.attention("cpu", *[dnnl.MemoryDesc((1, 12, length, 64))] * 3)
        print(f"scratchpad at {length} tokens: {pd.scratchpad_size:,} bytes")


def tiny() -> None:
    inputs = {"src": torch.randn(1, 4, 5, 5), "weights": torch.randn(4, 4, 3, 3), "bias": torch.randn(4)}
    pd = dnnl.convolution_forward("cpu", **{name: dnnl.MemoryDesc(each.shape) for name, each in inputs.items()})
    _measure("tiny convolution", pd, inputs, functools.partial(F.conv2d, *inputs.values()))


def _measure(
    name: str, pd: dnnl.PrimitiveDesc, inputs: dict[str, torch.Tensor], peer: Callable[[], torch.Tensor]
) -> None:
    memories = {"dst": dnnl.Memory(pd.desc("dst")), **{key: dnnl.asmemory(each) for key, each in inputs.items()}}
    ours = functools.partial(dnnl.Primitive(pd).execute, dnnl.Stream("cpu"), **memories)
    ours()
    torch.testing.assert_close(torch.from_numpy(memories["dst"].numpy()), peer())
    record = Record(name, *interleaved([ours, peer], rounds=15), pd.flops)
    record.save()
    print(f"{name}: {record.ours * 1e6:.1f} us, PyTorch {record.peer * 1e6:.1f} us: {record.ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=("attention", "tiny"))
    torch.set_num_threads(dnnl.get_num_threads())
    with torch.inference_mode():
        {"attention": attention, "tiny": tiny}[parser.parse_args().case]()
