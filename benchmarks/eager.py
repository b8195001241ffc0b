"""Beside PyTorch's eager mode: long attention, 4-bit weights, and a convolution so small that only the call counts.

python -m benchmarks.eager attention|narrow|tiny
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


def narrow() -> None:
    """One row by 4-bit weights in groups of 128, beside PyTorch's kernel for those, which works in bf16."""
    k, n, group = 4096, 11008, 128
    src, stored = torch.randn(1, k).bfloat16(), torch.randint(16, (k, n), dtype=torch.int32)
    scales = (torch.rand(k // group, n) / 100).bfloat16()
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(stored.T.contiguous(), 1)
    peer = functools.partial(
        torch.ops.aten._weight_int4pack_mm_for_cpu, src, packed, group, torch.stack([scales, 0 * scales], 2)
    )
    weights, quant = dnnl.MemoryDesc((k, n), "s4", "any"), dnnl.Quant(3, (group, 1), "bf16")
    pd = dnnl.matmul("cpu", dnnl.MemoryDesc((1, k), "bf16"), weights, scales={"weights": quant})
    _measure("4-bit weights", pd, {"src": src, "weights": stored - 8, "scales[weights]": scales}, peer)


def _measure(
    name: str, pd: dnnl.PrimitiveDesc, inputs: dict[str, torch.Tensor], peer: Callable[[], torch.Tensor]
) -> None:
    memories = {key: dnnl.Memory(desc) for key, desc in pd.arguments.items()}
    for key, each in inputs.items():
        memories[key].write(each.float().numpy())
    ours = functools.partial(dnnl.Primitive(pd).execute, dnnl.Stream("cpu"), **memories)
    ours()
    want = peer()
    torch.testing.assert_close(torch.from_numpy(memories["dst"].numpy().astype("f")).to(want.dtype), want)
    record = Record(name, *interleaved([ours, peer], rounds=15), pd.flops)
    record.save()
    print(f"{name}: {record.ours * 1e6:.1f} us, PyTorch {record.peer * 1e6:.1f} us: {record.ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=("attention", "narrow", "tiny"))
    torch.set_num_threads(dnnl.get_num_threads())
    with torch.inference_mode():
        {"attention": attention, "narrow": narrow, "tiny": tiny}[parser.parse_args().case]()
