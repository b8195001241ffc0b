"""A primitive beside PyTorch, on the same random data, which is on the device beforehand."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

import dnnl_runtime as dnnl
from benchmarks.gpu import clocks
from benchmarks.gpu.cases import TYPES, Case
from benchmarks.records import Record

TOLERANCES = {"s32": 0, "f32": 1e-5, "tf32": 2e-3, "f16": 2e-3, "bf16": 1e-2}


class Result(NamedTuple):
    record: Record
    distance: float
    """Between the two results, in relative norm."""
    tolerance: float
    details: str


def primitive(case: Case, rounds: int) -> Result:
    pd = case.describe()
    inputs = {name: random_like(desc) for name, desc in pd.arguments.items() if name not in pd.outputs}
    peers = list(case.peers(**inputs))
    memories = {name: to_memory(x, pd.desc(name), pd.engine) for name, x in inputs.items()}
    memories |= {name: dnnl.Memory(pd.desc(name), pd.engine) for name in pd.outputs}
    nbytes = sum(desc.nbytes for desc in pd.arguments.values())
    wanted = peers[0]() if len(pd.outputs) > 1 else [peers[0]()]
    if case.is_beside_copy:
        source, target = torch.randn(2, nbytes // 8, device="cuda")
        peers = [lambda: target.copy_(source), lambda: torch.neg(source, out=target)]  # The kernel is often faster.
    launches = dnnl.Primitive(pd).bind(memories)
    clock = clocks.enqueued_pytorch if case.uses_autograd else clocks.pytorch
    ours, *theirs = clocks.interleaved([clocks.ours(launches), *map(clock, peers)], rounds)
    flops = pd.flops // 2 if case.describe.keywords.get("causal") else pd.flops
    record = Record(case.name, ours, min(theirs), flops, nbytes)
    precision = "tf32" if case.describe.keywords.get("fpmath") == "tf32" else pd.desc(pd.outputs[0]).dtype
    error = float(np.max([distance(memories[name], want) for name, want in zip(pd.outputs, wanted, strict=True)]))
    return Result(record, error, TOLERANCES[precision], pd.details)


def random_like(desc: dnnl.MemoryDesc) -> torch.Tensor:
    """Small enough that no sum overflows f16."""
    if desc.dtype.is_float:
        return torch.randn(desc.dims, device="cuda", dtype=TYPES[desc.dtype]) / 2
    half = 2 ** (desc.dtype.bits - 1)
    return torch.randint(-half, half, desc.dims, device="cuda", dtype=torch.int8)


def to_memory(x: torch.Tensor, desc: dnnl.MemoryDesc, engine: dnnl.Engine) -> dnnl.Memory:
    """PyTorch lays the elements out, and the host only passes the bytes on."""
    if desc.inner_blocks:
        return dnnl.asmemory(x.float().cpu().numpy(), engine).to(desc)
    flat = x.permute(desc.order).contiguous().flatten().view(torch.uint8)
    if desc.dtype.bits == 4:
        flat = flat[::2] & 15 | flat[1::2] << 4
    memory = dnnl.Memory(desc, engine)
    memory.storage.write(0, flat.cpu().numpy())
    return memory


def distance(got: dnnl.Memory, want: torch.Tensor) -> float:
    desc = got.desc
    got.storage.read(0, raw := np.empty(desc.nbytes, np.uint8))
    digits = sorted(desc.sub_axes, key=lambda digit: (digit.axis, -digit.step))
    values = torch.from_numpy(raw).cuda().view(TYPES[desc.dtype])
    values = values.as_strided([digit.extent for digit in digits], [digit.stride for digit in digits])
    values, want = values.reshape(want.shape).double(), want.double()
    return float(torch.linalg.vector_norm(values - want) / torch.linalg.vector_norm(want))
