"""Matmul weights that are contiguous along K, with their scales and zero points.

Each column of such weights is a line of bytes, which kernels read in 16-byte pieces. Integer weights are called levels.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from string import ascii_lowercase
from typing import NamedTuple

from dnnl_ocl.codegen.step import header
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.implementation import TYPES_WITHIN_F32
from dnnl_ocl.primitives.gemm import Gemm
from dnnl_ocl.primitives.gemm_forms import as_gemm, resolve_layouts
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Attributes, Matmul, require, scales_argument, zero_points_argument

FLOATS, LEVELS = ("f32", "f16", "bf16"), ("s8", "u8", "s4", "u4")
SCALES, ZERO_POINTS = scales_argument("weights"), zero_points_argument("weights")
STRIP = 16
"""The number of columns in one block of the scales and zero points, if their layout is `any`."""
_NAMES = {SCALES: "scales", ZERO_POINTS: "zero_points"}
_PIECE_BITS = 128


class WeightLines(NamedTuple):
    """The tensors and macros with which kernels/include/lines.cl reads the weights."""

    tensors: tuple[Tensor, ...]
    macros: dict[str, object]

    @staticmethod
    def of(problem: Matmul, parameters: Iterable[str] = _NAMES) -> WeightLines:
        """Describe the problem's weights. `parameters` names the scales and zero points to apply inside the sum."""
        dtype, zero_points = problem.weights.dtype, problem.arguments.get(ZERO_POINTS)
        line_bytes = dtype.nbytes(problem.k)
        apart = dtype.nbytes(problem.weights.strides[-1]) if problem.n > 1 else line_bytes
        as_bytes = MemoryDesc.of_slice((problem.n, line_bytes), "u8", (apart, 1))
        tensors = [Tensor("lines", as_bytes, "weights", lane_axis=1, piece=16, has_nibbles=dtype.bits == 4)]
        macros: dict[str, object] = {"BITS": dtype.bits, "IS_FLOAT": dtype.is_float, "IS_SIGNED": dtype in ("s8", "s4")}
        macros["FROM_BITS"] = "as_float" if dtype == "f32" else f"from_{dtype}"
        macros["HAS_WHOLE_ZERO_POINTS"] = not (zero_points and zero_points.dtype.is_float)
        macros["HAS_ONE_ZERO_POINT"] = not zero_points or zero_points.size == 1
        for argument in parameters:
            if desc := problem.arguments.get(argument):
                name, (down, across) = _NAMES[argument], desc.dims[-2:]
                tensors.append(Tensor(name, desc.reshape((down, across)), argument, lane_axis=1, piece=1))
                macros[f"{name.upper()}_GROUP"] = f"{problem.k // down}, {problem.n // across}"
        return WeightLines(tuple(tensors), macros)

    @property
    def is_scaled(self) -> bool:
        return "SCALES_GROUP" in self.macros

    @property
    def source(self) -> str:
        return header("lines.cl")


def piece_of_weights(problem: Matmul) -> int:
    return _PIECE_BITS // problem.weights.dtype.bits


def in_lines(problem: Matmul, step: int | None = None) -> Matmul:
    """Return the problem with its weights contiguous along K, or decline it.

    The size of a quantization group along K must be a multiple of `step`, which defaults to the elements in 16 bytes.
    """
    dtype, piece = problem.weights.dtype, piece_of_weights(problem)
    require(problem.src.dtype in FLOATS, "src is no float")
    require(dtype in (*FLOATS, *LEVELS), f"the weights are {dtype}")
    require(not problem.weights.is_runtime, "the weights have runtime dims")
    require(RUNTIME_DIM not in (problem.k, problem.n), "only the rows may be runtime dims")
    require(math.prod(problem.weights.dims[:-2]) == 1, "the weights have a batch")
    require(problem.attribute_values.keys() <= _NAMES.keys(), "it takes quantization of the weights alone")
    for name, desc in problem.arguments.items():
        is_zero_point = name == ZERO_POINTS and desc.dtype == "s32"
        require(name == "weights" or is_zero_point or desc.dtype in TYPES_WITHIN_F32, f"{name} is {desc.dtype}")
    require(problem.k and not problem.k % piece, f"sums must be multiples of {piece}")
    depths = [problem.k // desc.dims[-2] for desc in problem.attribute_values.values() if desc.size]
    require(not math.gcd(*depths) % (step or piece), f"groups must be multiples of {step or piece}")
    *batch, depth, column = list(ascii_lowercase[: problem.dst.ndims])
    strips = f"{''.join(batch)}{column.upper()}{depth}{STRIP}{column}"
    tags = {name: strips for name, desc in problem.attribute_values.items() if min(desc.dims[-2:]) > 1}
    resolved = resolve_layouts(problem.replace(attrs=problem.attrs.with_tags(tags)), piece=piece)
    assert isinstance(resolved, Matmul)
    *_, down, across = resolved.weights.strides
    is_in_pieces = down == 1 and not resolved.weights.inner_blocks and (problem.n == 1 or not across % piece)
    require(is_in_pieces, "the weights must run along the sum; ask for 'any'")
    return resolved


def unquantized_gemm(problem: Matmul) -> Gemm:
    """Return the problem as a `Gemm` whose epilogue applies no scales or zero points."""
    return as_gemm(problem.replace(attrs=Attributes(post_ops=problem.attrs.post_ops)))
