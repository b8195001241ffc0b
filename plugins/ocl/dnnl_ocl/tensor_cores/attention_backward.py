"""The gradients of attention on tensor cores: one launch for the queries, and then one for the keys and values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import estimate, index_of
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.implementation import OclImplementation, require_types
from dnnl_ocl.primitives import scores
from dnnl_ocl.primitives.scores import FEATURE
from dnnl_ocl.tensor_cores import score_tiles, sheets
from dnnl_ocl.tensor_cores.score_tiles import AttentionTile
from dnnl_ocl.tensor_cores.sheets import Packer, Sheet
from dnnl_runtime import DataType
from dnnl_runtime.plugin import AttentionBackward, Rank, formula, require

_MOST_FEATURES = 128
"""The sums for both gradients of a key must fit the registers."""
_MODES_THAT_ROUND = {"f16": ("f16", "bf16", "any"), "bf16": ("bf16", "any")}

# These are ordered by their speed on a full device.
TILES = (
    AttentionTile(64, 64, 4, 2),
    AttentionTile(128, 64, 8, 1),
    AttentionTile(64, 32, 4, 1),
    AttentionTile(64, 16, 4, 1),
)

_BY_QUERIES = {"query": "own_first", "diff_dst": "own_second", "key": "other_first", "value": "other_second"}
_BY_KEYS = {"key": "own_first", "value": "own_second", "query": "other_first", "diff_dst": "other_second"}


class TensorCoreAttentionBackward(OclImplementation[AttentionBackward]):
    name = "ocl:tensor_core_attention_backward"
    family = AttentionBackward
    rank = Rank.TUNED
    interface = 5

    def resolve(self, problem: AttentionBackward, caps: Capabilities) -> AttentionBackward:
        score_tiles.require_heads(problem, _MOST_FEATURES, caps)
        require(problem.diff_dst.dtype == problem.value.dtype, "diff_dst must have the type of value")
        require(0 not in problem.diff_dst.dims, "diff_dst is empty")
        require_types(problem)
        return problem.resolve()

    def steps(self, problem: AttentionBackward, caps: Capabilities) -> Iterator[Step]:
        packer, tensors = Packer(caps), {tensor.name: tensor for tensor in scores.tensors_of(problem)}
        tensors |= {name: packer.along(tensors[name], FEATURE) for name in _BY_QUERIES}
        images, heads, queries = map(index_of, tensors["query"].dims[:3])
        # Two floats for each query, which are copied two queries at a time.
        dims = (images, heads, formula.ceil_div(queries, 2) * 2, 2)
        notes = packer.room.dense("notes", dims, DataType.f32, (0, 1, 2, 3))
        mask = {"mask": "mask"} if problem.mask else {}
        by_queries = _BY_QUERIES | mask | {"dst": "dst", "statistics": "statistics", "diff_query": "diff_first"}
        by_keys = _BY_KEYS | mask | {"diff_key": "diff_first", "diff_value": "diff_second"}
        macros = scores.problem_macros(problem, tensors["query"], tensors["key"])
        macros["KEEPS_RESTS"] = problem.attrs.fpmath not in _MODES_THAT_ROUND[problem.value.dtype]
        yield from packer.steps
        for roles in (by_queries, by_keys):
            own = {role: replace(tensors[name], name=role) for name, role in roles.items()}
            own["notes"] = replace(notes, is_output=roles is by_queries)
            yield from _Launch(own, macros, caps).steps()


@dataclass(frozen=True)
class _Launch:
    tensors: Mapping[str, Tensor]
    """The tensors, by their names in kernels/attention_backward.cl."""
    macros: Mapping[str, object]
    caps: Capabilities

    @property
    def _is_by_keys(self) -> bool:
        return "diff_second" in self.tensors

    def steps(self) -> Iterator[Step]:
        sums = self._padded("first") + self._padded("second") * self._is_by_keys
        tiles = (tile._replace(owns_keys=self._is_by_keys) for tile in TILES)
        fitting = [tile for tile in tiles if tile.holds(2 * tile.n + sums, self.caps) and self._stages(tile) >= 2]
        question = f"tile of {'keys' if self._is_by_keys else 'queries'}"
        return score_tiles.tiled_steps(question, fitting, self.tensors["diff_first"].dims, self._step, self.caps)

    def _padded(self, part: str) -> int:
        return score_tiles.in_panels(self.tensors[f"own_{part}"].dims[FEATURE])

    def _sheets(self, side: str, tokens: int) -> list[Sheet]:
        tensors = (self.tensors[f"{side}_{part}"] for part in ("first", "second"))
        return [Sheet(each, tokens, estimate(each.dims[FEATURE]), along_depth=True) for each in tensors]

    def _stages(self, tile: AttentionTile) -> int:
        own, other = (sum(each.nbytes for each in self._sheets(*side)) for side in (("own", tile.m), ("other", tile.n)))
        stage = other + sheets.ALIGNMENT * self._is_by_keys
        return min((sheets.room_for_each(tile.resident, self.caps) - own) // stage, score_tiles.MOST_STAGES)

    def _step(self, tile: AttentionTile) -> Step:
        caps, own, other = self.caps, self._sheets("own", tile.m), self._sheets("other", tile.n)
        turned, products = [sheet.turned() for sheet in other], []
        for part, left, right, across in zip(("first", "second"), own, other, turned, strict=True):
            products.append(sheets.product_source(f"multiply_{part}s", left, right, tile.n, caps))
            products.append(sheets.product_source(f"weigh_{part}", None, across, self._padded(part), caps))
        macros = {"PADDED_DEPTH": self._padded("first"), "PADDED_WIDTH": self._padded("second")}
        macros |= {"BY_KEYS": self._is_by_keys, "STAGES": self._stages(tile)}
        return Step(
            "attention_backward.cl",
            tuple(self.tensors.values()),
            tile.grid(self.tensors["diff_first"].dims),
            {**self.macros, **tile.macros(caps), **macros},
            headers=(
                header("terms.cl"),
                *sheets.common_source(*own, *other, *turned),
                *products,
                *map(header, ("quads.cl", "scores.cl", "score_tiles.cl")),
            ),
            note=f"{sheets.instruction_name(caps)}, {tile}",
        )
