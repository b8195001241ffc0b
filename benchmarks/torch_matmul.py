"""bf16 and int8 matmul on the oneDNN inside PyTorch, as its compiler calls it: with weights packed beforehand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from dnnl_runtime.plugin import Matmul, Problem


class TorchPeer(NamedTuple):
    impl: str
    run: Callable[[], torch.Tensor]

    def results(self) -> dict[str, np.ndarray]:
        return {"dst": self.run().float().numpy()}

    def close(self) -> None:
        """PyTorch frees its own tensors."""


def peers(problem: Problem, inputs: dict[str, np.ndarray]) -> list[TorchPeer]:
    if isinstance(problem, Matmul) and problem.dst.ndims == 2:
        if problem.src.dtype == "bf16":
            return _in_bf16(inputs)
        if (problem.src.dtype, problem.dst.dtype) == ("u8", "f32"):
            return _in_int8(inputs)
    raise SystemExit(f"PyTorch is a peer for dense layers in bf16, or from u8 to f32, and this is {problem}")


def _in_bf16(inputs: dict[str, np.ndarray]) -> list[TorchPeer]:
    src, weights = (torch.from_numpy(inputs[name].astype(np.float32)).bfloat16() for name in ("src", "weights"))
    packed = torch.ops.mkldnn._reorder_linear_weight(weights.T.contiguous(), len(src))
    dst = torch.empty(len(src), weights.shape[1], dtype=torch.bfloat16)
    return [
        TorchPeer("mm", functools.partial(torch.mm, src, weights, out=dst)),
        TorchPeer(
            "packed linear",
            functools.partial(torch.ops.mkldnn._linear_pointwise.default, src, packed, None, "none", [], ""),
        ),
    ]


def _in_int8(inputs: dict[str, np.ndarray]) -> list[TorchPeer]:
    src, weights, scales = (torch.from_numpy(inputs[name]) for name in ("src", "weights", "scales[weights]"))
    packed = torch.ops.onednn.qlinear_prepack(weights.T.contiguous(), list(src.shape))
    zero_points = torch.zeros(scales.numel(), dtype=torch.int64)
    operands = (src, inputs["scales[src]"].item(), 0, packed, scales.flatten(), zero_points, None)
    linear = functools.partial(
        torch.ops.onednn.qlinear_pointwise.default, *operands, 1.0, 0, torch.float32, "none", [], ""
    )
    return [TorchPeer("packed qlinear", linear)]
