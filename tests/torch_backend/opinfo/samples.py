"""The calls to try for an op in a type, and the extreme values with which each is tried again."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.testing import make_tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_backend.opinfo.catalogue import OPINFOS, SUMMING
from torch_backend.opinfo.operands import calls_with_operands

from dnnl_runtime.torch.tensors import DATA_TYPES

TYPES = {str(ours): theirs for theirs, ours in DATA_TYPES.items()}
FILLS = ("huge", "tiny", "special")


class Sample(NamedTuple):
    label: str
    function: Callable
    args: tuple
    kwargs: dict

    def map_tensors(self, change):
        args, kwargs = tree_map_only(torch.Tensor, change, (self.args, self.kwargs))
        return self._replace(args=args, kwargs=kwargs)

    def signature(self):
        described = self.map_tensors(lambda x: f"{DATA_TYPES.get(x.dtype, x.dtype)}{list(x.shape)}/{x.stride()}")
        return f"{described.args} {described.kwargs or ''}"


def samples(name, dtype, most=None, seed=0):
    """OpInfo's samples, its error inputs and the calls with odd operands; of each sort, a seeded choice of `most`."""
    info, chooser = OPINFOS[name], random.Random(f"{seed} {name} {dtype}")
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(seed)
    has_errors = info.error_inputs_func and dtype == torch.float32
    sorts = (
        _from_opinfo("sample", info, info.sample_inputs("cpu", dtype, set_seed=False)),
        _from_opinfo("error", info, (each.sample_input for each in info.error_inputs("cpu")) if has_errors else ()),
        _with_operands(name, dtype),
    )
    return [each for sort in sorts for each in (sort if most is None else chooser.sample(sort, min(most, len(sort))))]


def _from_opinfo(sort, info, inputs):
    found = (Sample(f"{sort} {at}", info.op, (each.input, *each.args), each.kwargs) for at, each in enumerate(inputs))
    return list({each.signature(): each for each in found if _is_comparable(each)}.values())


def _is_comparable(sample):
    is_random = sample.kwargs.get("dropout_p")
    needs_gradients = any(getattr(each, "requires_grad", False) for each in tree_leaves(sample.args))
    return not (is_random or needs_gradients or "out" in sample.kwargs)


def _with_operands(name, dtype):
    x = make_tensor((2, 8), dtype=dtype, device="cpu")
    x[0, :4] = torch.tensor([0.1, 0.25, 0, 3]).to(dtype)
    if dtype.is_floating_point:
        x[1, :2] = torch.tensor([2048, -2.5])
    calls = enumerate(calls_with_operands(name))
    return [Sample(f"operand {at}", function, (x, operand), {}) for at, (function, operand) in calls]


def filled(name, sample, fill):
    """The same call with other values, so that nothing is compiled again. Indices and masks keep theirs."""
    generator, data_type = torch.Generator().manual_seed(0), getattr(tree_leaves(sample.args)[0], "dtype", None)

    def refill(x):
        if fill == "special" and ("conv" in name or "norm" in name) and x is not sample.args[0]:
            return x  # PyTorch's own kernels disagree on infinite weights: only some multiply them by the padding.
        is_data = x.dtype == data_type or sample.label.startswith("operand")
        if not is_data or x.dtype == torch.bool or x.layout != torch.strided or 0 in x.stride() or x.is_complex():
            return x
        values = torch.tensor(_extremes(x.dtype, fill, name in SUMMING), dtype=x.dtype)
        chosen = values[torch.randint(len(values), x.shape, generator=generator)]
        if fill == "special" and name in SUMMING:  # A few, or they would be in every sum.
            chosen = torch.where(torch.rand(x.shape, generator=generator) * x.numel() < 2, chosen, x)
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(chosen)

    return sample.map_tensors(refill)


def _extremes(dtype, fill, is_summed):
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        near_limits = [low, low + 1, high, high - 1, high // 3, low // 3]
        return {"huge": near_limits, "tiny": [0, 1, 2, max(low, -1)], "special": [*near_limits, 1, 7, max(low, -7)]}[
            fill
        ]
    limits = torch.finfo(dtype)
    if fill == "special":
        return [math.nan, math.inf, -math.inf, *([] if is_summed else [0.0, -0.0, 1.0, -1.0, 0.5, -2.5])]
    if fill == "tiny":
        sizes = [limits.tiny * 3, limits.tiny**0.5 / 70, limits.tiny**0.5 / 9, limits.eps / 3]
    else:  # Whether a sum of the largest numbers overflows depends on its order.
        sizes = [limits.max**0.5 * factor for factor in (1.5, 5.3, 17, 150)]
        sizes += [] if is_summed else [limits.max, limits.max / 3, 12.0, 100.0, 3000.0]
    return [sign * size for size in sizes for sign in (1, -1)]
