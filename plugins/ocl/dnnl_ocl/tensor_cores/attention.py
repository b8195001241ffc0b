"""Fused attention on tensor cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.epilogue import function_source
from dnnl_ocl.codegen.extents import ceil_div, estimate, index_of, known_factor, reaches
from dnnl_ocl.codegen.formula_values import require_kinds
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor, identifier
from dnnl_ocl.implementation import TYPES_WITHIN_F32, OclImplementation
from dnnl_ocl.tensor_cores import sheets
from dnnl_ocl.tensor_cores.sheets import Packer, Sheet
from dnnl_runtime.plugin import Attention, Rank, choose, expression_value, formula, require

_IMAGE, _HEAD, _TOKEN, _FEATURE = range(4)
_PANEL = 64
_MOST_FEATURES = 256
_ALIGNMENT = 1024  # Of the sheets in local memory, and so what one more word beside them can cost.
_WHOLE_TYPES = {"s32": "int", "s64": "long"}
_REGISTERS = 1 << 16
_REGISTERS_BESIDE_TILES = 44


class AttentionTile(NamedTuple):
    """A work-group takes m queries through their keys, n at a time."""

    m: int
    n: int
    warps: int
    resident: int

    def __str__(self) -> str:
        return f"{self.m} queries by {self.n} keys, {self.warps} warps, {self.resident} resident"


# The fastest first, where the device is full.
TILES = (
    AttentionTile(128, 64, 4, 2),
    AttentionTile(128, 64, 8, 1),
    AttentionTile(64, 64, 4, 2),
    AttentionTile(64, 32, 4, 1),
)


class TensorCoreAttention(OclImplementation[Attention]):
    name = "ocl:tensor_core_attention"
    family = Attention
    rank = Rank.TUNED
    additions = (*OclImplementation.additions, "a choice of softmax", "a window", "score terms")

    def resolve(self, problem: Attention, caps: Capabilities) -> Attention:
        sheets.require_tensor_cores(caps)
        for name, desc in problem.arguments.items():
            allowed = (*TYPES_WITHIN_F32, *_WHOLE_TYPES) if name in problem.score_operand_names else TYPES_WITHIN_F32
            require(desc.dtype in allowed, f"{name} is {desc.dtype}, expected one of {', '.join(allowed)}")
        dtypes = {problem.query.dtype, problem.key.dtype, problem.value.dtype}
        require(dtypes in ({"f16"}, {"bf16"}), "query, key and value must be all f16 or all bf16")
        require(problem.key.dims[_TOKEN], "there are no keys")
        features = max(problem.key.dims[_FEATURE], problem.value.dims[_FEATURE])
        require(features <= _MOST_FEATURES, f"it takes heads of up to {_MOST_FEATURES} features")
        return problem.resolve()

    def steps(self, problem: Attention, caps: Capabilities) -> Iterator[Step]:
        packer = Packer(caps)
        *inputs, dst = Tensor.all_of(problem.arguments)
        query, key, value = (packer.along(tensor, _FEATURE) for tensor in inputs[:3])
        depth, width = (estimate(tensor.dims[_FEATURE]) for tensor in (key, value))
        padded_width = ceil_div(width, _PANEL) * _PANEL

        def sheets_of(tile: AttentionTile) -> tuple[Sheet, Sheet, Sheet]:
            values = Sheet(value, padded_width, tile.n, along_depth=False)
            return Sheet(query, tile.m, depth, along_depth=True), Sheet(key, tile.n, depth, along_depth=True), values

        def stages(tile: AttentionTile) -> int:
            queries, keys, values = (sheet.nbytes for sheet in sheets_of(tile))
            flag = _ALIGNMENT if problem.softmax and problem.causal else 0
            return min((sheets.room_for_each(tile.resident, caps) - queries - flag) // (keys + values), 3)

        def fits(tile: AttentionTile) -> bool:
            items = 32 * tile.warps
            registers = tile.m * (tile.n * 3 // 2 + padded_width) // items + _REGISTERS_BESIDE_TILES
            has_registers = registers <= min(_REGISTERS // (items * tile.resident), 255)
            return has_registers and stages(tile) >= 2 and items <= caps.work_group_size

        def leaves_units_idle(tile: AttentionTile) -> bool:
            images, heads, queries, _ = map(estimate, dst.dims)
            return tile.m > _PANEL and (
                images * heads * ceil_div(queries, tile.m) < caps.compute_units or queries < tile.m
            )

        candidates = sorted(filter(fits, TILES), key=leaves_units_idle)
        require(candidates, f"no tile fits {caps.tensor_core_memory} bytes and work-groups of {caps.work_group_size}")

        def step(tile: AttentionTile) -> Step:
            queries, keys, values = sheets_of(tile)
            macros = {
                "TILE_M": tile.m,
                "TILE_N": tile.n,
                "STAGES": stages(tile),
                **sheets.group_macros((tile.warps, 1), tile.resident, caps),
                "PADDED_WIDTH": padded_width,
            }
            grid = Grid.of_tiles(dst.dims, ((_TOKEN, tile.m), (_HEAD, 1), (_IMAGE, 1)), 32 * tile.warps)
            return Step(
                "attention.cl",
                (query, key, value, *inputs[3:], dst),
                replace(grid, lanes=sheets.LANES, lane_axis=_FEATURE, team=grid.group_size, cooperates=True),
                macros | _problem_macros(problem, query, key),
                problem.attrs.post_ops,
                headers=(
                    header("terms.cl"),
                    *sheets.common_source(queries, keys, values),
                    sheets.product_source("score", queries, keys, tile.n, caps),
                    sheets.product_source("weigh", None, values, padded_width, caps),
                    _score_terms_source(problem, caps) if problem.score_terms else "",
                ),
                note=f"{sheets.instruction_name(caps)}, {tile}",
            )

        yield from packer.steps
        tile = choose("attention tile", candidates)
        chosen, short = step(tile), next((each for each in candidates if each.m < tile.m), None)
        if short is None or isinstance(groups := chosen.grid.points, int):
            yield chosen
        else:
            is_busy = reaches(groups.index, caps.compute_units) * reaches(index_of(dst.dims[_TOKEN]), tile.m)
            yield from (chosen.only_if(is_busy), step(short).only_if(1 - is_busy))


def _score_terms_source(problem: Attention, caps: Capabilities) -> str:
    """The function that takes one scaled score, at its image, head, query and key, through the score terms."""
    positions = {cast(formula.Index, formula.var(f"axis{n}", INT32_REACH)): f"at.i[{n}]" for n in range(4)}
    inputs = [formula.leaf("score")]
    for argument, desc in zip(problem.score_operand_names, problem.score_operands, strict=True):
        name, whole = identifier(argument), _WHOLE_TYPES.get(desc.dtype)
        load = f"{f'as_{whole}' if whole else f'widen_{name}_element'}({name}_element(args, at))"
        inputs.append(formula.leaf(load, kind=desc.dtype.value if whole else "f32"))
    result = expression_value(problem.score_terms, inputs, list(positions)).to("f32")
    require_kinds(formula.walk(result), caps)
    signature = "float apply_score_terms(const args_t args, const point_t at, const float score)"
    return function_source(signature, result, sheets.LANES, positions)


def _problem_macros(problem: Attention, query: Tensor, key: Tensor) -> dict[str, object]:
    return {
        "QUERIES": query.dims[_TOKEN],
        "KEYS": key.dims[_TOKEN],
        "QUERIES_FACTOR": known_factor(query.dims[_TOKEN]),
        "KEYS_FACTOR": known_factor(key.dims[_TOKEN]),
        "DEPTH": problem.key.dims[_FEATURE],
        "WIDTH": problem.value.dims[_FEATURE],
        "HEADS_PER_KEY": problem.query.dims[_HEAD] // problem.key.dims[_HEAD],
        "SCALE": float(problem.scale * problem.query_scale),
        "IS_CAUSAL": bool(problem.causal),
        "LEAD": "(KEYS - QUERIES)" if problem.causal == "bottom_right" else 0,
        "HEEDS_HIDDEN_VALUES": bool(problem.softmax and problem.causal),
        "KEEPS_NAN": problem.softmax == "plain",
        "CLEARS_NAN": problem.softmax == "nan_as_zero",
        "WINDOW": problem.window or 0,
        "HAS_SCORE_TERMS": bool(problem.score_terms),
        "HAS_MASK": problem.mask is not None,
        "ADDS_MASK": problem.mask is not None and problem.mask.dtype.is_float,
        "PAIR_OF_SHARES": f"pair_of_{problem.value.dtype}",
    }
