"""A 1x1 convolution with a depthwise post-op."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems.attributes import Attributes
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.convolution import Convolution
from dnnl_runtime.problems.post_ops import DepthwiseOp, SumOp, operands_of
from dnnl_runtime.problems.quantization import scales_argument
from dnnl_runtime.problems.window import WindowAxis

INTERMEDIATE = "intermediate"
_FIRST = {"src": "src", "weights": "weights", "bias": "bias", "dst": INTERMEDIATE}
_SECOND = {"src": INTERMEDIATE, "weights": "depthwise_weights", "bias": "depthwise_bias", "dst": "dst"}


class Part(NamedTuple):
    problem: Convolution
    names: dict[str, str]
    """Maps this part's argument names to those of the fused problem. The tensor between the parts is `INTERMEDIATE`."""


@dataclass(frozen=True, kw_only=True)
class ConvolutionDepthwise(Problem):
    """A 1x1 convolution fused with the depthwise convolution that follows it.

    The post-ops before the depthwise one apply to `intermediate`, which is rounded to its type but is not an argument.
    """

    kind = "convolution_depthwise"
    takes_scales = ("src", "weights", INTERMEDIATE, "depthwise_weights", "dst")

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    depthwise_weights: MemoryDesc
    depthwise_bias: MemoryDesc | None
    dst: MemoryDesc
    intermediate_dtype: str
    axes: tuple[WindowAxis, ...]
    depthwise_axes: tuple[WindowAxis, ...]

    @staticmethod
    def after(first: Convolution, op: DepthwiseOp) -> ConvolutionDepthwise:
        """Fuse the depthwise post-op onto `first`, which has no attributes yet and whose dst is the intermediate."""
        is_pointwise = [axis.kernel for axis in first.axes] == [1, 1]
        check(is_pointwise, f"a depthwise post-op can only follow a 2-D 1x1 convolution, not {first.weights.dims}")
        mb, channels, *inputs = first.dst.dims
        axes = []
        for size in inputs:
            after = (-(-size // op.stride) - 1) * op.stride + op.kernel - size - op.padding
            axes.append(WindowAxis(size, op.kernel, op.stride, 1, op.padding, after))
        dst = MemoryDesc((mb, channels, *(axis.output for axis in axes)), op.dst_dtype, "any")
        return ConvolutionDepthwise(
            src=first.src,
            weights=first.weights,
            bias=first.bias,
            depthwise_weights=MemoryDesc((channels, 1, 1, op.kernel, op.kernel), op.weights_dtype, "any"),
            depthwise_bias=MemoryDesc((channels,), op.bias_dtype) if op.bias_dtype else None,
            dst=dst if first.dst.is_any else dst.resolve(first.dst),
            intermediate_dtype=first.dst.dtype,
            axes=first.axes,
            depthwise_axes=tuple(axes),
            attrs=Attributes(post_ops=(op,)),
        )

    @property
    def intermediate(self) -> MemoryDesc:
        return MemoryDesc(Convolution.dst_dims(self.src, self.weights, self.axes), self.intermediate_dtype, "axb")

    @property
    def quantizable(self) -> Mapping[str, MemoryDesc]:
        return self.tensors | {INTERMEDIATE: self.intermediate}

    def validate_post_ops(self) -> None:
        kinds = [type(op) for op in self.attrs.post_ops]
        check(kinds.count(DepthwiseOp) == 1, "there can be one depthwise post-op at most")
        check(SumOp not in kinds, "a depthwise post-op does not go with a sum post-op")
        if self.attrs.dropout or self.attrs.rounding == "stochastic" or any(q.is_dynamic for _, q in self.attrs.scales):
            raise Unimplemented("a depthwise post-op does not go with dropout, stochastic rounding or dynamic scales")
        assert self.parts  # Building the parts validates them.

    @cached_property
    def parts(self) -> tuple[Part, Part]:
        post_ops = self.attrs.post_ops
        cut = next(position for position, op in enumerate(post_ops) if isinstance(op, DepthwiseOp))
        first = self._part(_FIRST, self.axes, range(cut))
        return first, self._part(_SECOND, self.depthwise_axes, range(cut + 1, len(post_ops)))

    def _part(self, tensors: Mapping[str, str], axes: tuple[WindowAxis, ...], positions: range) -> Part:
        post_ops = tuple(self.attrs.post_ops[position] for position in positions)
        scales = tuple((own, quant) for own, name in tensors.items() if (quant := self.attrs.scale(name)))
        src, weights, bias, dst = (self.quantizable.get(name) for name in tensors.values())
        assert src and weights and dst
        problem = Convolution(
            src=src,
            weights=weights,
            bias=bias,
            dst=dst,
            axes=axes,
            algorithm="direct",
            prop_kind="forward_inference",
            attrs=dataclasses.replace(self.attrs.modes(), post_ops=post_ops, scales=scales),
        )
        names = {**tensors, **{scales_argument(own): scales_argument(name) for own, name in tensors.items()}}
        for own, (op, position) in enumerate(zip(post_ops, positions, strict=True)):
            names |= zip(operands_of(op, own), operands_of(op, position), strict=True)
        return Part(problem, {own: names[own] for own in problem.arguments})

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        return "axb" if name in ("src", "dst") else "abx"

    @property
    def flops(self) -> int:
        return sum(part.problem.flops for part in self.parts)
