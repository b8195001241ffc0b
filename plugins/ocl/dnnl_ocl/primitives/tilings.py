"""Choosing a product's tiling, which is a tile shape and a number of parts along K.

If the number of rows is a runtime dim, several kernels are compiled, and each serves its own ranges of rows.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeAlias, TypeVar

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Runtime, ceil_div, index_of, passed, reaches
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.codegen.tensors import Scratchpad
from dnnl_ocl.primitives.gemm import LAUNCH_CYCLES, Gemm, TileAndParts
from dnnl_runtime.plugin import formula


class Tile(Protocol):
    @property
    def m(self) -> int: ...

    @property
    def n(self) -> int: ...


T = TypeVar("T", bound=Tile)

_MOST_KERNELS = 4
"""The limit on a product's tiled kernels. All are compiled up front, so that no new size waits for the compiler."""
_WORTH_A_KERNEL, _WORTH_A_RANGE = 1.01, 1.02
_SAMPLED_ROWS = [round(24 * 2 ** (power / 1.5)) for power in range(22)]
_MOST_RANGED_ROWS, _SHORTEST_RANGE = 2**20, 31
_SHORTEST_STRIDE, _LONGEST_STRIDE = 1.04, 1.5
"""The least and greatest factor by which the row count grows between two comparisons of the tilings.

One comparison per wave of work-groups is too few, because the cost of partial sums also rises within a wave.
"""


@dataclass(frozen=True)
class TilesByRows(Generic[T]):
    ranges: tuple[tuple[int, TileAndParts[T]], ...]
    """Pairs of a row count and the tiling that is used from that count on, in ascending order."""

    def __str__(self) -> str:
        return "chosen by the rows"

    def of_rows(self, rows: formula.Int, number: Callable[[TileAndParts[T]], int]) -> formula.Int:
        """Return `number(tiling)` for the tiling that is used at `rows`, as a size expression."""
        numbers = [(least, number(tiling)) for least, tiling in self.ranges]
        jumps = [(least, after - before) for (_, before), (least, after) in itertools.pairwise(numbers)]
        return numbers[0][1] + sum(reaches(rows, least) * jump for least, jump in jumps if jump)


Tiling: TypeAlias = TileAndParts[T] | TilesByRows[T]
Offer: TypeAlias = Callable[[Gemm], Iterable[TileAndParts[T]]]
Cycles: TypeAlias = Callable[[Gemm, TileAndParts[T]], float]


def ranked(gemm: Gemm, offer: Offer[T], cycles: Cycles[T], caps: Capabilities) -> list[Tiling[T]]:
    """Return the tilings, fastest first. If the rows are the only runtime dim, a `TilesByRows` leads the list."""
    tilings: list[Tiling[T]] = [*sorted(offer(gemm), key=lambda tiling: cycles(gemm, tiling))]
    lacks_only_rows = [isinstance(each, Runtime) for each in (gemm.batch, gemm.n, gemm.k, gemm.m)] == [0, 0, 0, 1]
    return [_by_rows(gemm, offer, cycles, caps), *tilings] if tilings and lacks_only_rows else tilings


def steps_of(
    gemm: Gemm, tiling: Tiling[T], multiply: Callable[[T, Gemm], Step], room: Scratchpad, caps: Capabilities
) -> Iterator[Step]:
    """Yield the steps of a tiling. A `TilesByRows` has several product kernels, of which one runs at any given size."""
    if isinstance(tiling, TileAndParts):
        yield from gemm.in_parts(tiling.parts, lambda part: multiply(tiling.tile, part), room, caps)
        return
    rows, kernels = index_of(gemm.m), dict.fromkeys(_kernel(each) for _, each in tiling.ranges)
    split, is_in_parts = gemm, tiling.of_rows(rows, lambda each: each.parts > 1)
    if is_in_parts != 0:
        split = gemm.split(passed("part_count", tiling.of_rows(rows, lambda each: each.parts)), room, is_in_parts)
    for tile, is_split in kernels:
        step = multiply(tile, split if is_split else gemm)
        runs = tiling.of_rows(rows, lambda each: _kernel(each) == (tile, is_split))  # noqa: B023
        yield replace(step, note=f"{step.note}, {tiling}").only_if(runs)
    if is_in_parts != 0:
        yield gemm.summing(split, caps).only_if(is_in_parts)


def _by_rows(gemm: Gemm, offer: Offer[T], cycles: Cycles[T], caps: Capabilities) -> TilesByRows[T]:
    """Divide the row counts into ranges, and choose the fastest tiling for each.

    A tiling's cost jumps with each new wave of work-groups, so the tilings are compared again where the current one
    starts a new wave.
    """
    tilings, ranges = _worth_compiling(gemm, offer, cycles), list[tuple[int, TileAndParts[T]]]()
    start = 0
    while True:
        sized = replace(gemm, m=max(start, 1))
        # The last range is unbounded, so it cannot use partial sums, whose scratchpad grows with the rows.
        is_last = start > _MOST_RANGED_ROWS
        costs = {each: LAUNCH_CYCLES + cycles(sized, each) for each in tilings if each.parts == 1 or not is_last}
        best = min(costs, key=costs.__getitem__)
        if not ranges or costs.get(ranges[-1][1], math.inf) > costs[best] * _WORTH_A_RANGE:
            ranges.append((start, best))
        if is_last:
            return TilesByRows(tuple(ranges))
        end = min(_end_of_wave(sized, ranges[-1][1], caps), start * _LONGEST_STRIDE + _SHORTEST_RANGE)
        start = max(int(end), int(start * _SHORTEST_STRIDE)) + 1


def _end_of_wave(gemm: Gemm, tiling: TileAndParts[T], caps: Capabilities) -> int:
    """Return the largest row count that needs no more waves of work-groups than this product does."""
    tile, parts = tiling
    waves = ceil_div(gemm.tiles(tile.m, tile.n) * parts, caps.compute_units)
    return waves * caps.compute_units // max(replace(gemm, m=1).tiles(tile.m, tile.n) * parts, 1) * tile.m


def _worth_compiling(gemm: Gemm, offer: Offer[T], cycles: Cycles[T]) -> list[TileAndParts[T]]:
    """Greedily pick a few kernels that come close to the best time at every sampled size, and return their tilings."""
    samples = [replace(gemm, m=rows) for rows in _SAMPLED_ROWS]
    costs = [{each: LAUNCH_CYCLES + cycles(sample, each) for each in offer(sample)} for sample in samples]
    by_kernel: dict[tuple[T, bool], list[float]] = {}
    for position, own in enumerate(costs):
        for tiling, cost in own.items():
            best = by_kernel.setdefault(_kernel(tiling), [math.inf] * len(costs))
            best[position] = min(best[position], cost)

    def loss(kernels: Iterable[tuple[T, bool]]) -> float:
        return statistics.geometric_mean(map(min, zip(*map(by_kernel.__getitem__, kernels), strict=True)))

    # Large row counts take the most time, so the best unsplit kernel for them is always included.
    chosen = [min((each for each in by_kernel if not each[1]), key=lambda each: math.prod(by_kernel[each][-6:]))]
    while len(chosen) < _MOST_KERNELS:
        addition = min(by_kernel, key=lambda each: loss([*chosen, each]))
        if loss(chosen) < loss([*chosen, addition]) * _WORTH_A_KERNEL:
            break
        chosen.append(addition)
    return [each for each in dict.fromkeys(itertools.chain(*costs)) if _kernel(each) in chosen]


def _kernel(tiling: TileAndParts[T]) -> tuple[T, bool]:
    """Return the key of a tiling's kernel. The exact number of parts is an argument, and needs no kernel of its own."""
    return tiling.tile, tiling.parts > 1
