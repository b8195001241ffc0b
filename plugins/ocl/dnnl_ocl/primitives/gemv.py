"""Matmul of a few float rows, as in generating text. The weights may be 8-bit or 4-bit integers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities, power_of_two_above, power_of_two_below
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.codegen.tensors import Tensor, identifier
from dnnl_ocl.implementation import TYPES_WITHIN_F32, OclImplementation
from dnnl_ocl.primitives.gemm import COLUMN
from dnnl_ocl.primitives.gemm_forms import as_gemm, resolve_layouts
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import (
    Attributes,
    Feature,
    Matmul,
    Rank,
    choose,
    require,
    scales_argument,
    zero_points_argument,
)

_MOST_ROWS = 4
_PIECE_BITS = 128
_FLOATS = ("f32", "f16", "bf16")
_PARAMETERS = {scales_argument("weights"): ("SCALE", "1.0f"), zero_points_argument("weights"): ("ZERO_POINT", "0.0f")}
_GROUPS = (32, 64, 128, 256)
_USUAL_GROUP = 128
_ITEMS_PER_UNIT = 512


class Gemv(OclImplementation[Matmul]):
    name = "ocl:gemv"
    family = Matmul
    rank = Rank.SPECIALIZED
    features = frozenset((*OclImplementation.features, Feature.SCALES, Feature.ZERO_POINTS)) - {Feature.RUNTIME_DIMS}

    def resolve(self, problem: Matmul, caps: Capabilities) -> Matmul:
        require(not caps.is_cpu, "a CPU's local memory is no faster than its caches")
        dtype = problem.weights.dtype
        require(problem.src.dtype in _FLOATS, "src is no float")
        require(dtype in (*_FLOATS, "s8", "u8", "s4", "u4"), f"the weights are {dtype}")
        rows = math.prod(problem.dst.dims[:-1])
        require(rows <= _MOST_ROWS and math.prod(problem.weights.dims[:-2]) == 1, f"it takes up to {_MOST_ROWS} rows")
        require(problem.attribute_values.keys() <= _PARAMETERS.keys(), "it takes quantization of the weights alone")
        for name, desc in problem.arguments.items():
            is_zero_point = name == zero_points_argument("weights") and desc.dtype == "s32"
            require(name == "weights" or is_zero_point or desc.dtype in TYPES_WITHIN_F32, f"{name} is {desc.dtype}")
        piece = _PIECE_BITS // dtype.bits
        depths = [problem.k // desc.dims[-2] for desc in problem.attribute_values.values() if desc.size]
        require(problem.k and not math.gcd(problem.k, *depths) % piece, f"sums and groups must be multiples of {piece}")
        resolved = resolve_layouts(problem, piece=piece)
        assert isinstance(resolved, Matmul)
        *_, down, across = resolved.weights.strides
        is_in_pieces = down == 1 and not resolved.weights.inner_blocks and (problem.n == 1 or not across % piece)
        require(is_in_pieces, "the weights must run along the sum; ask for 'any'")
        return resolved

    def steps(self, problem: Matmul, caps: Capabilities) -> Iterator[Step]:
        dtype, piece = problem.weights.dtype, _PIECE_BITS // problem.weights.dtype.bits
        gemm = as_gemm(problem.replace(attrs=Attributes(post_ops=problem.attrs.post_ops)))
        lanes, rows, src = min(piece, 8), math.prod(problem.dst.dims[:-1]), gemm.src.tensor
        require(src.is_contiguous(src.desc.ndims - 1, lanes), "the rows of src have gaps")
        room = min(caps.work_group_size, caps.local_memory // (4 * lanes * rows))
        require(room, f"its sums do not fit {caps.local_memory} bytes of local memory")
        filling = max(caps.compute_units * _ITEMS_PER_UNIT * lanes // problem.n, _USUAL_GROUP)
        wanted = min(power_of_two_above(problem.k // piece), filling)
        groups = sorted(_GROUPS, key=lambda size: abs(math.log2(size / wanted)))
        group = choose("group size", list(dict.fromkeys(min(size, power_of_two_below(room)) for size in groups)))

        line_bytes = dtype.nbytes(problem.k)
        apart = dtype.nbytes(problem.weights.strides[-1]) if problem.n > 1 else line_bytes
        as_bytes = MemoryDesc.of_slice((problem.n, line_bytes), "u8", (apart, 1))
        operands = [
            replace(src, lane_axis=src.desc.ndims - 1),
            Tensor("weights", as_bytes, "weights", lane_axis=1, piece=16, has_nibbles=dtype.bits == 4),
        ]
        macros: dict[str, object] = {"BITS": dtype.bits, "IS_FLOAT": dtype.is_float, "IS_SIGNED": dtype in ("s8", "s4")}
        macros["FROM_BITS"] = "as_float" if dtype == "f32" else f"from_{dtype}"
        zero_points = problem.arguments.get(zero_points_argument("weights"))
        macros["HAS_WHOLE_ZERO_POINTS"] = not (zero_points and zero_points.dtype.is_float)
        for argument, (macro, value) in _PARAMETERS.items():
            if desc := problem.arguments.get(argument):
                name, (down, across) = f"group_{identifier(argument)}", desc.dims[-2:]
                operands.append(Tensor(name, desc.reshape((down, across)), argument, lane_axis=1, piece=1))
                at = f"parameter_point(column, k, {problem.k // down}, {problem.n // across})"
                value = f"widen_{name}_element({name}_element(args, {at}))"
            macros[f"{macro}(column, k)"] = value
        grid = replace(Grid.of_tiles(gemm.dims, ((COLUMN, lanes),), group), lanes=lanes, team=group, cooperates=True)
        yield gemm.step("gemv.cl", grid, macros, operands=tuple(operands), note=f"{lanes} columns")
