"""Matmul, inner product, and every pass of convolution and deconvolution, each as a `Gemm`."""

from __future__ import annotations

import contextlib
import math
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from dnnl_ocl.codegen.extents import Extent, Snippet, beyond_32_bits, ceil_div, index_of, passed, product, steps_across
from dnnl_ocl.codegen.grid import Digit, unravel
from dnnl_ocl.codegen.step import header
from dnnl_ocl.codegen.tensors import Tensor, identifier, per_channel
from dnnl_ocl.primitives.gemm import WIDEST_VECTOR, Gemm, GemmOperand, Matrix
from dnnl_ocl.primitives.windows import Windows
from dnnl_runtime import InvalidArguments, MemoryDesc
from dnnl_runtime.plugin import (
    Convolution,
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionPass,
    Deconvolution,
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
    InnerProduct,
    Matmul,
    PostOp,
    WindowAxis,
    formula,
    require,
    scales_argument,
)

Product: TypeAlias = Matmul | ConvolutionPass | InnerProduct
FORWARD_FAMILIES = (Matmul, Convolution, InnerProduct)
WEIGHTS_GRADIENTS = (ConvolutionBackwardWeights, DeconvolutionBackwardWeights)
FAMILIES = (*FORWARD_FAMILIES, ConvolutionBackwardData, Deconvolution, DeconvolutionBackwardData, *WEIGHTS_GRADIENTS)

_POSITION_AXES = (0, 2, 3, 4)
_MOST_PHASES_PER_TAP = 4
_LEAST_GRADIENT_CHANNELS = 16


def as_gemm(problem: Product) -> Gemm:
    if isinstance(problem, Matmul):
        return _of_matmul(problem)
    require("diff_bias" not in problem.tensors, "the composed implementation calls it, and adds the bias's gradient")
    sliding = Sliding.of(problem)
    if isinstance(problem, WEIGHTS_GRADIENTS):
        return sliding.weights_gradient()
    return sliding.correlation() if sliding.outputs.is_output else sliding.scattering()


def factors(problem: Product) -> tuple[MemoryDesc, MemoryDesc]:
    """Return the two tensors that are multiplied."""
    roles = problem.roles if isinstance(problem, ConvolutionPass) else ("src", "weights")
    first, second = (problem.tensors[role] for role in roles if role != problem.result_name)
    return first, second


def weights_axes(problem: Product) -> tuple[int, int]:
    """Return the weights' axes for the GEMM's columns and depth, or for its columns and rows in their gradient."""
    if isinstance(problem, Matmul):
        return problem.weights.ndims - 1, problem.weights.ndims - 2
    if isinstance(problem, InnerProduct):
        return 0, 1
    oc, ic = int(problem.has_group_axis), problem.has_group_axis + 1
    gives_oc = problem.result_name == "dst" or isinstance(problem, DeconvolutionBackwardWeights)
    return (oc, ic) if gives_oc else (ic, oc)


def resolve_layouts(problem: Product, panel: int | None = None, *, piece: int | None = None) -> Product:
    """Resolve `any`. Images get their channels last, and the weights are contiguous along the columns.

    With `panel`, the columns are blocked by that number. With `piece`, the weights are contiguous along K instead.
    """
    src, weights, dst = problem.roles if isinstance(problem, ConvolutionPass) else ("src", "weights", "dst")
    desc, (column_axis, depth_axis) = problem.tensors[weights], weights_axes(problem)
    if piece and not isinstance(problem, WEIGHTS_GRADIENTS):
        tag = _lines_tag(desc, column_axis, depth_axis, piece)
    else:
        tag = weights_tag(desc.ndims, column_axis, depth_axis, panel)
    images = {} if isinstance(problem, Matmul) else {src: "axb", dst: "axb"}
    return problem.resolve(**images, **{weights: tag})


def weights_tag(rank: int, column_axis: int, depth_axis: int, panel: int | None) -> str:
    """Return a tag with the batch axes outermost, then the panels, the taps, the depth and a panel's columns."""
    batch, taps, column, depth = _letters(rank, column_axis, depth_axis)
    return f"{batch}{column.upper()}{taps}{depth}{panel}{column}" if panel else f"{batch}{taps}{depth}{column}"


def _lines_tag(desc: MemoryDesc, column_axis: int, depth_axis: int, piece: int) -> str:
    """Return a tag with the batch axes outermost, then the columns, the taps and the depth in whole pieces."""
    batch, taps, column, depth = _letters(desc.ndims, column_axis, depth_axis)
    return f"{batch}{column}{taps}" + (f"{depth.upper()}{piece}{depth}" if desc.dims[depth_axis] % piece else depth)


def _letters(rank: int, column_axis: int, depth_axis: int) -> tuple[str, str, str, str]:
    letters, first = string.ascii_lowercase[:rank], min(column_axis, depth_axis)
    return letters[:first], letters[first + 2 :], letters[column_axis], letters[depth_axis]


def _of_matmul(problem: Matmul) -> Gemm:
    src, weights, *results = Tensor.all_of(problem.arguments)
    dims, last = results[-1].dims, problem.dst.ndims - 1
    batch_axes = [axis for axis in range(last - 1) if problem.weights.dims[axis] != 1]
    row_axes = [axis for axis in range(last) if axis not in batch_axes]
    return Gemm(
        batch=product(dims[axis] for axis in batch_axes),
        m=product(dims[axis] for axis in row_axes),
        n=_known(dims[last], weights.dims[last]),
        k=_known(src.dims[last], weights.dims[last - 1]),
        taps=1,
        src=GemmOperand(src, last - 1, last),
        weights=GemmOperand(weights, last, last - 1),
        results=tuple(replace(tensor, lane_axis=last) for tensor in results),
        post_ops=problem.attrs.post_ops,
        headers=(header("matmul.cl"),),
        matrices=_matrices((src, batch_axes, row_axes, [last]), (weights, batch_axes, [last], [last - 1])),
        macros={
            "LAST_AXIS": last,
            "MOVE_TO_BATCH(at, number)": _unravel_axes(dims, batch_axes, "batch"),
            "MOVE_TO_ROW(at, number)": _unravel_axes(dims, row_axes, "row"),
        },
    )


class Sliding(NamedTuple):
    """Any pass over windows, with three spatial axes. The windows lie on `inputs`, whichever way the data flows."""

    inputs: Tensor
    filters: Tensor
    """The weights, as [groups, channels of the outputs, channels of the inputs, taps...]."""
    outputs: Tensor
    others: tuple[Tensor, ...]
    """The tensors that the epilogue reads."""
    windows: Windows
    post_ops: tuple[PostOp, ...]

    @staticmethod
    def of(problem: ConvolutionPass | InnerProduct) -> Sliding:
        descs = dict(problem.arguments)
        if isinstance(problem, InnerProduct):
            windows, is_transposed = _as_one_window(descs), False
        else:
            windows, is_transposed = Windows.of(problem), problem.is_transposed
        src, weights, dst = problem.roles
        has_group_axis = descs[weights].ndims > descs[src].ndims
        filters = descs[weights] if has_group_axis else descs[weights].insert_axes(0)
        filters = filters.insert_axes(3, 6 - filters.ndims)
        for name in descs.keys() & {"bias", scales_argument("weights")}:
            descs[name] = per_channel(descs[name].reshape((descs[name].size,)), 2)
        descs[weights] = filters.permute_axes((0, 2, 1, 3, 4, 5)) if is_transposed else filters
        tensors = {
            name: Tensor(
                identifier(name), desc, name, name == problem.result_name, may_broadcast=name not in (src, dst)
            )
            for name, desc in descs.items()
        }
        tensors = {name: tensor if name == weights else tensor.with_rank(5, 2) for name, tensor in tensors.items()}
        inputs, outputs = (tensors.pop(src), tensors.pop(dst))[:: -1 if is_transposed else 1]
        return Sliding(inputs, tensors.pop(weights), outputs, tuple(tensors.values()), windows, problem.attrs.post_ops)

    @property
    def axes(self) -> tuple[WindowAxis, ...]:
        return self.windows.axes

    def correlation(self) -> Gemm:
        (groups, n, k, *kernel), dims = self.filters.desc.dims, self.outputs.dims
        extents = groups, product(dims[axis] for axis in _POSITION_AXES), n, k
        operands = GemmOperand(self.inputs, None, 1, self._is_padded), GemmOperand(self.filters, 1, 2)
        macros = {"MOVE_TO_ROW(at, number)": _unravel_axes(dims, _POSITION_AXES, "row")}
        gemm = self._gemm("convolution.cl", extents, math.prod(kernel), operands, self.outputs, macros)
        if groups > 1 or not self.windows.is_pointwise:
            return gemm
        return replace(gemm, matrices=_matrices((self.inputs, [], _POSITION_AXES, [1]), (self.filters, [], [1], [2])))

    def scattering(self) -> Gemm:
        (groups, k, n, *kernel), axes = self.filters.desc.dims, self.axes
        phases = math.prod(axis.stride for axis in axes)
        require(all(1 in (axis.stride, axis.dilation) for axis in axes), "an axis has both a stride and a dilation")
        require(phases <= _MOST_PHASES_PER_TAP * math.prod(kernel), "the strides leave most inputs without a tap")
        require(self.outputs.desc.size, "there is nothing to sum")
        require(groups == 1 or k > 1, "groups of one channel leave nothing to tile")
        dims = self.inputs.dims
        digits = [Digit(i, axis.stride, steps_across(dims[i], axis.stride)) for i, axis in enumerate(axes, start=2)]
        digits = [*reversed(digits), Digit(0, 1, dims[0])]
        extents = groups * phases, product(digit.extent for digit in digits), n, k
        misses_outputs = any(axis.kernel > 1 or axis.before != 0 or axis.after != 0 for axis in axes)
        operands = GemmOperand(self.outputs, None, 1, misses_outputs), GemmOperand(self.filters, 2, 1)
        turns = math.prod(ceil_div(axis.kernel, axis.stride) for axis in axes)
        macros = {"MOVE_TO_ROW(at, number)": unravel(digits, "row")}
        return self._gemm("scattering.cl", extents, turns, operands, self.inputs, macros)

    def weights_gradient(self) -> Gemm:
        (groups, m, n, *kernel), dims = self.filters.desc.dims, self.outputs.desc.dims
        require(min(m, n) >= _LEAST_GRADIENT_CHANNELS, f"its tiles need {_LEAST_GRADIENT_CHANNELS} channels or more")
        require(self.inputs.desc.size and self.outputs.desc.size, "there is nothing to sum")
        k = math.prod(dims[axis] for axis in _POSITION_AXES)
        taps_in_a_batch = 1 if n % WIDEST_VECTOR else math.prod(kernel)
        extents = groups * math.prod(kernel) // taps_in_a_batch, m, n * taps_in_a_batch, k
        images = self.outputs, self.inputs
        matrices = None
        if groups == 1 and self.windows.is_pointwise:
            matrices = _matrices(*((each, [], [1], _POSITION_AXES) for each in images))
        operands = GemmOperand(self.outputs, 1, None), GemmOperand(self.inputs, 1, None, self._is_padded)
        macros = {"MOVE_TO_OUTPUT(at, number)": _unravel_axes(dims, _POSITION_AXES, "output"), "CHANNELS": n}
        gemm = self._gemm("weights_gradient.cl", extents, 1, operands, self.filters, macros)
        return replace(gemm, matrices=matrices)

    @property
    def _is_padded(self) -> bool:
        return any(self.windows.are_padded)

    def _gemm(
        self,
        file: str,
        extents: tuple[Extent, Extent, Extent, Extent],
        taps: int,
        operands: tuple[GemmOperand, GemmOperand],
        dst: Tensor,
        macros: Mapping[str, object],
    ) -> Gemm:
        src, weights = (
            operand._replace(tensor=replace(operand.tensor, name=name))
            for operand, name in zip(operands, ("src", "weights"), strict=True)
        )
        results, column_axis = (*self.others, replace(dst, name="dst")), 2 if dst is self.filters else 1
        return Gemm(
            *extents,
            taps=taps,
            src=src,
            weights=weights,
            results=tuple(replace(tensor, lane_axis=column_axis) for tensor in results),
            post_ops=self.post_ops,
            headers=(header("window.cl"), header(file)),
            macros={**macros, **self.windows.macros()},
            has_groups=self.filters.desc.dims[0] > 1,
            reach=self.windows.reach,
        )


def _as_one_window(descs: dict[str, MemoryDesc]) -> Windows:
    """Return an inner product's window. Row-major images read faster as one long axis, so `descs` may be reshaped."""
    with contextlib.suppress(InvalidArguments):
        depth = math.prod(descs["src"].dims[1:])
        descs |= {name: descs[name].reshape((descs[name].dims[0], depth)) for name in ("src", "weights")}
    sizes = descs["src"].dims[2:]
    axes = tuple(WindowAxis(input=size, kernel=size) for size in (1,) * (3 - len(sizes)) + sizes)
    return Windows(axes, (False,) * 3, is_pointwise=all(size == 1 for size in sizes))


def _matrices(*operands: tuple[Tensor, Sequence[int], Sequence[int], Sequence[int]]) -> tuple[Matrix, Matrix] | None:
    """View both operands as matrices, given the batch, line and depth axes of each. Other axes must have extent 1."""
    src, weights = (_open_matrix(*each) if each[0].desc.is_runtime else _matrix(*each) for each in operands)
    return (src, weights) if src and weights and src.dims[0] == weights.dims[0] else None


def _matrix(tensor: Tensor, *groups: Sequence[int]) -> Matrix | None:
    desc, order = tensor.desc, [axis for group in groups for axis in group]
    order += [axis for axis in range(desc.ndims) if axis not in order]
    if not desc.inner_blocks:
        permuted = desc.permute_axes([order.index(axis) for axis in range(desc.ndims)])
        with contextlib.suppress(InvalidArguments):
            matrix = permuted.reshape([math.prod(desc.dims[axis] for axis in group) for group in groups])
            return Matrix(matrix.dims, matrix.strides)
    return None


def _open_matrix(tensor: Tensor, batch: Sequence[int], lines: Sequence[int], depth: Sequence[int]) -> Matrix | None:
    """View a tensor with runtime dims as rows at a known stride. `gaps` tells at run time whether that holds."""
    dims, strides, lines = tensor.dims, tensor.strides, [axis for axis in lines if tensor.desc.dims[axis] != 1]
    if batch or not lines or tensor.desc.inner_blocks or strides[depth[0]] != 1:
        return None
    pitch, length = strides[lines[-1]], dims[depth[0]]
    if not isinstance(pitch, int) or not isinstance(length, int):
        return None
    rows: formula.Int = 1
    gaps: formula.Int = 0
    for axis in reversed(lines):
        excess, dim = index_of(strides[axis]) - rows * pitch, index_of(dims[axis])
        gaps += formula.greatest(formula.least(dim - 1, formula.greatest(excess, excess * -1)), 0)
        rows *= dim
    return Matrix((1, passed(f"{tensor.name}_lines", rows), length), (0, pitch, 1), gaps + beyond_32_bits([rows]))


def _known(a: Extent, b: Extent) -> Extent:
    """Given two extents that must agree, return the one that planning knows, if any."""
    return b if isinstance(b, int) else a


def _unravel_axes(dims: tuple[Extent, ...], axes: Iterable[int], name: str) -> Snippet:
    return unravel([Digit(axis, 1, dims[axis]) for axis in sorted(axes, reverse=True)], name)
