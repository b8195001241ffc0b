"""The composed implementation of each kind of problem, for any plugin that compiles formulas."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from dnnl_runtime import problems as p
from dnnl_runtime.compose import (
    accumulation,
    attention,
    attention_backward,
    distributions,
    elementwise,
    fourier,
    fused,
    grouped,
    movement,
    normalization,
    ordering,
    products,
    rnn,
    rnn_backward,
    sparse,
    suppression,
    windows,
)
from dnnl_runtime.compose.compiler import FormulaCompiler
from dnnl_runtime.compose.group_loop import MatmulPerGroup
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.task import Task
from dnnl_runtime.device import Device
from dnnl_runtime.dispatch import Implementation, Plan, Rank, require
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.formula.index import TYPICAL_EXTENT
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc, Tag

_LOWERINGS: dict[type[p.Problem], Callable[[Task[Any]], None]] = {
    p.ArgReduction: ordering.arg_reduction,
    p.Attention: attention.attention,
    p.AttentionBackward: attention_backward.attention_backward,
    p.BatchNormalization: normalization.normalization,
    p.BatchNormalizationBackward: normalization.normalization_backward,
    p.Binary: elementwise.binary,
    p.Concat: movement.concat,
    p.Convolution: products.convolution,
    p.ConvolutionBackwardData: products.convolution,
    p.ConvolutionBackwardWeights: products.convolution_weights,
    p.ConvolutionDepthwise: products.convolution_depthwise,
    p.Copy: movement.copy,
    p.Deconvolution: products.convolution,
    p.DeconvolutionBackwardData: products.convolution,
    p.DeconvolutionBackwardWeights: products.convolution_weights,
    p.Dft: fourier.dft,
    p.Eltwise: elementwise.eltwise,
    p.EltwiseBackward: elementwise.eltwise_backward,
    p.Fused: fused.fused,
    p.Gather: movement.gather,
    p.GroupNormalization: normalization.normalization,
    p.GroupNormalizationBackward: normalization.normalization_backward,
    p.GroupedMatmul: grouped.grouped_matmul,
    p.InnerProduct: products.inner_product,
    p.InnerProductBackwardData: products.inner_product,
    p.InnerProductBackwardWeights: products.inner_product,
    p.LayerNormalization: normalization.normalization,
    p.LayerNormalizationBackward: normalization.normalization_backward,
    p.Lrn: windows.lrn,
    p.LrnBackward: windows.lrn_backward,
    p.Matmul: products.matmul,
    p.NonMaxSuppression: suppression.non_max_suppression,
    p.Pad: movement.pad,
    p.Pooling: windows.pooling,
    p.PoolingBackward: windows.pooling_backward,
    p.Prelu: elementwise.prelu,
    p.PreluBackward: elementwise.prelu_backward,
    p.Random: distributions.random,
    p.Reduction: elementwise.reduction,
    p.Reorder: elementwise.reorder,
    p.Resampling: windows.resampling,
    p.ResamplingBackward: windows.resampling_backward,
    p.Rnn: rnn.rnn,
    p.RnnBackward: rnn_backward.rnn_backward,
    p.Scan: accumulation.scan,
    p.Scatter: accumulation.scatter,
    p.Select: elementwise.select,
    p.Shuffle: movement.shuffle,
    p.ShuffleBackward: movement.shuffle,
    p.Softmax: normalization.softmax,
    p.SoftmaxBackward: normalization.softmax_backward,
    p.SparseMatmul: sparse.matmul,
    p.SparseReorder: sparse.reorder,
    p.Sum: elementwise.weighted_sum,
    p.TopK: ordering.top_k,
}


class Composed(Implementation[p.Problem]):
    """Implements one kind of problem. It ranks below the plugin's own kernels, so it gets what they decline."""

    rank = (Rank.REFERENCE + Rank.GENERIC) // 2
    features = tuple(p.Feature)
    interface = 5
    reads_quant_tags = True

    def __init__(self, compiler: FormulaCompiler, family: type[p.Problem]) -> None:
        self._compiler, self.family = compiler, family
        self.name, self.device_kind = f"{compiler.plugin}:composed_{family.kind}", compiler.device_kind

    def plan(self, problem: p.Problem, device: Device) -> Plan[p.Problem]:
        require(getattr(problem, "algorithm", "") != "winograd", "computes the direct sum, not Winograd's")
        rereads = problem.in_place and not isinstance(problem, p.Reorder)
        require(problem.result.dtype.bits >= 8 or not rereads, f"elements of {problem.result.dtype} share bytes")
        problem = problem.resolve(**self._layouts(problem, device))
        script = Script(self._compiler, problem, device)
        if not problem.is_empty:
            task = Task(script, problem)
            _LOWERINGS[self.family](task)
            task.close()
        return script.finished()

    def _layouts(self, problem: p.Problem, device: Device) -> dict[str, Any]:
        """Choose layouts for tensors given as `any`. Products get those that suit the plugin's own kernels."""
        layouts: dict[str, Any] = {}
        if isinstance(problem, p.ConvolutionPass):
            layouts |= dict.fromkeys(problem.roles[::2], "axb")
        if isinstance(problem, p.Deconvolution):
            first = int(problem.has_group_axis)
            layouts["weights"] = Tag((*range(first), *range(first + 2, problem.weights.ndims), first + 1, first))
        if isinstance(problem, p.Rnn):
            layouts |= rnn.rnn_layouts(problem, self._compiler.sizing(device))
        if isinstance(problem, p.InnerProduct) and problem.weights.ndims == 2:
            layouts["weights"] = "ba"
        if isinstance(problem, p.Convolution | p.Matmul) and problem.weights.is_any:
            bare = _bare(problem)
            if plan := Script(self._compiler, bare, device).plan_product(bare):
                with contextlib.suppress(InvalidArguments):  # A 4-bit type needs even strides.
                    layouts["weights"] = problem.weights.resolve(plan.problem.weights)
        return layouts


def composed_implementations(compiler: FormulaCompiler) -> list[Implementation[Any]]:
    composed = [Composed(compiler, family) for family in _LOWERINGS]
    return [*composed, MatmulPerGroup(compiler)] if compiler.matmuls else [*composed]


def _bare(problem: p.Convolution | p.Matmul) -> p.Problem:
    """Reduce the problem to a direct convolution or a matmul with known dims, in f32 without bias or attributes."""
    src, weights, dst = problem.src.dims, problem.weights.dims, problem.dst.dims
    if isinstance(problem, p.Matmul):
        rows = (*weights[:-2], TYPICAL_EXTENT if src[-2] == RUNTIME_DIM else src[-2])
        src, dst = (*rows, weights[-2]), (*rows, weights[-1])
    else:
        problem = problem.replace(algorithm="direct")
    src_desc, weights_desc, dst_desc = (MemoryDesc(dims, "f32", "any") for dims in (src, weights, dst))
    bare = problem.replace(src=src_desc, weights=weights_desc, dst=dst_desc, bias=None, attrs=p.Attributes())
    return bare.with_open_layouts()
