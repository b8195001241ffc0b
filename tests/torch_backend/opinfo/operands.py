"""Calls with a Python number or a 0-d tensor in each place that takes one. OpInfo's own samples have few of those."""

import math

import torch
from torch.nn import functional as F
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch_backend.opinfo.catalogue import OPINFOS

# Each is inexact in a type, or lies outside one.
NUMBERS = (0.1, -2.5, 65536.0, -1e9, 1e-9, 1e39, -math.inf, math.nan, 0.0, 0, True, -1, 3, 300, 2049, 70000, 2**40 + 1)
TENSORS = (
    *(torch.tensor(0.1, dtype=dtype) for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)),
    *(torch.tensor(2049).to(dtype) for dtype in (torch.int64, torch.int32, torch.uint8, torch.bool)),
    torch.tensor([70001]),
    torch.tensor([[2049], [-70001]], dtype=torch.int32),
    torch.tensor([[0.1], [-300]], dtype=torch.bfloat16),
)


def _assigned(x, value):
    x = x.clone()
    x[1] = value
    return x


# By the name of the OpInfo. Each takes a 2x8 tensor and the operand.
_WITH_EITHER = {
    "where": [lambda x, v: torch.where(x > 1, x, v), lambda x, v: torch.where(x > 1, v, 2)],
    "masked_fill": [lambda x, v: x.masked_fill(x > 1, v)],
    "fill": [lambda x, v: x.clone().fill_(v), _assigned],
    "clamp": [lambda x, v: x.clamp(v), lambda x, v: x.clamp(max=v), lambda x, v: x.clamp(v, v)],
    "add": [lambda x, v: torch.add(x, v, alpha=3), lambda x, v: x.clone().add_(v)],
    "mul": [lambda x, v: x.clone().mul_(v), lambda x, v: x[0, 0] * v, lambda x, v: v * x[0, 0]],
    "div.no_rounding_mode": [lambda x, v: x[0, 0] / v],
}
WITH_ALPHA = {
    "add": lambda x, v: torch.add(x, x.flip(0), alpha=v),
    "sub": lambda x, v: torch.sub(x, x.flip(0), alpha=v),
    "rsub": lambda x, v: torch.rsub(x, 2, alpha=v),
}
_WITH_NUMBERS = {
    **{name: [function] for name, function in WITH_ALPHA.items()},
    "clamp": [lambda x, v: x.clamp(-1, v)],
    "full": [lambda x, v: torch.full((2,), v, dtype=x.dtype), lambda x, v: torch.full((1,), v, dtype=x.dtype)],
    "full_like": [torch.full_like],
    "new_full": [lambda x, v: x.new_full((2,), v)],
    "scalar_tensor": [lambda x, v: torch.scalar_tensor(v, dtype=x.dtype)],
    "arange": [lambda x, v: torch.arange(v, v + 40, 3, dtype=x.dtype)],
    "constant_pad_nd": [lambda x, v: F.pad(x, (1, 2), value=v)],
    "addmm": [lambda x, v: torch.addmm(x[:, :2], x, x.t(), alpha=v), lambda x, v: x[0, :2].addmm(x, x.t(), beta=v)],
    "baddbmm": [lambda x, v: torch.baddbmm(x[:, :2], x[None], x.t()[None], alpha=v, beta=0)],
    "var": [lambda x, v: x.var(1, correction=v)],
    "nn.functional.hardtanh": [lambda x, v: F.hardtanh(x, -3, v)],
    "nn.functional.leaky_relu": [F.leaky_relu],
    "nn.functional.elu": [F.elu],
    "nn.functional.softplus": [F.softplus],
    "nn.functional.layer_norm": [lambda x, v: F.layer_norm(x, (8,), eps=v)],
}
_WITH_TENSORS = {
    "cat": [lambda x, v: torch.cat([v.new_empty(0), x]), lambda x, v: torch.cat([x[0], v.flatten()])],
    "stack": [lambda x, v: torch.stack([x[0, 0], v.flatten()[0]])],
    "slice_scatter": [lambda x, v: x.slice_scatter(v.expand(2, 1), 1, 2, 3)],
    "sum": [lambda x, v: x.sum(1, dtype=v.dtype)],
    "mean": [lambda x, v: x.mean(1, dtype=v.dtype)],
    "to": [lambda x, v: x.to(v.dtype)],
}


def calls_with_operands(name):
    """Pairs of a function and its second argument."""
    info, either = OPINFOS[name], _WITH_EITHER.get(name, [])
    if isinstance(info, BinaryUfuncInfo):
        op, keywords = info.op, info.sample_kwargs("cpu", torch.float32, None)[0]
        either = [*either, lambda x, v: op(x, v, **keywords), lambda x, v: op(v, x, **keywords)]
    with_numbers = [(function, v) for function in (*either, *_WITH_NUMBERS.get(name, [])) for v in NUMBERS]
    return with_numbers + [(function, v) for function in (*either, *_WITH_TENSORS.get(name, [])) for v in TENSORS]
