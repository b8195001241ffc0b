"""The division of a Winograd convolution into tasks, and the layouts of its three buffers.

Tiles are grouped into bands, and bands into blocks. Input channels are cut into slabs, and output channels into panels.

inputs   [slab][point][band][depth / lanes][height][lanes]     of a block of tiles
weights  [point][depth][vectors][lanes]                        of a slab of a panel
sums     [tile][vectors][point][lanes]                         of a block and a panel

A guarded plan has two more points in each, and a block's inputs are followed by its tiles' activities; see `bounds`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dnnl_cpu_numba.kernels.tiling import ceil_div, even_block, is_open
from dnnl_cpu_numba.kernels.winograd.transforms import Transform
from dnnl_cpu_numba.runtime.program import Extent
from dnnl_runtime.plugin import WindowAxis

_CHANNELS_OF_A_JOB = 256


class Images(NamedTuple):
    """A convolution of one group, whose last two axes have a stride and a dilation of 1."""

    mb: int
    ic: int
    oc: int
    axes: tuple[WindowAxis, ...]
    """Depth, height and width. The depth's taps count as more input channels. Like `mb`, the extents may be open."""

    @property
    def is_open(self) -> bool:
        return is_open(self.mb, *(axis.input for axis in self.axes))

    def grid(self, transforms: tuple[Transform, Transform]) -> tuple[int, ...]:
        """Count the tiles along the batch and along each axis."""
        counts = (ceil_div(axis.output, each.size) for axis, each in zip(self.axes[1:], transforms, strict=True))
        return (self.mb, self.axes[0].output, *counts)


class TileArithmetic(NamedTuple):
    """The choices of a plan that affect rounding, and so the bits of the result."""

    transforms: tuple[Transform, Transform]
    depth: int

    def __str__(self) -> str:
        return f"{_name(self.transforms)}, {self.depth} deep"


class Tasks(NamedTuple):
    """The division of the work into tasks. With open extents, each field is a size expression."""

    block: Extent
    """The number of tiles in a block, at most as many as the plan's buffers hold."""
    panels_each: Extent
    shares_inputs: Extent
    """`WinogradPlan.shares_inputs`, as 1 or 0."""
    fetches_pixels: Extent
    """`WinogradPlan.fetches_pixels`, as 1 or 0."""


@dataclass(frozen=True)
class WinogradPlan:
    images: Images
    lanes: int
    transforms: tuple[Transform, Transform]
    height: int
    """The tiles of a band: the rows of a register tile."""
    vectors: int
    """The vectors of output channels of a panel: the columns of a register tile."""
    depth: int
    """The input channels of a slab."""
    bands: int
    """The number of bands in a block."""
    panels_each: int
    """The number of panels in a task. Each task covers one block."""
    shares_inputs: bool
    """Whether a first step transforms all tiles, rather than each worker those of its tasks."""
    shares_weights: bool
    """Whether a first step transforms all weights, rather than each worker those of its tasks."""
    threads: int
    fetches_pixels: bool = False
    """Whether to prefetch pixels, because the images are too large for the cores' caches."""
    is_guarded: bool = False
    """Whether outputs whose rounding error may be too large are recomputed directly."""
    keeps_weights: bool = False
    """Whether a worker transforms weights only in its first task, which must cover all panels."""
    open_tasks: Tasks | None = None
    """Set for images of open extents. A block then has up to `bands` bands, and up to `threads` blocks share inputs."""
    grid: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", self.images.grid(self.transforms))

    @property
    def arithmetic(self) -> TileArithmetic:
        return TileArithmetic(self.transforms, self.depth)

    @property
    def tiles(self) -> int:
        return math.prod(self.grid)

    @property
    def points(self) -> int:
        return math.prod(each.span for each in self.transforms)

    @property
    def stored_points(self) -> int:
        return self.points + 2 * self.is_guarded

    @property
    def block(self) -> int:
        return self.bands * self.height

    @property
    def shared_rows(self) -> int:
        """The number of tiles in a job of the first step, when that step transforms all tiles."""
        return even_block(self.height, max(_CHANNELS_OF_A_JOB // self.images.ic, 1))

    @property
    def sharing(self) -> Tasks:
        return self.open_tasks or Tasks(self.block, self.panels_each, int(self.shares_inputs), int(self.fetches_pixels))

    @property
    def heights(self) -> list[int]:
        """The heights that a band can have, tallest first. Only the last band of an open block is ever shorter."""
        quarters = (4, 3, 2, 1) if self.open_tasks else (4,)
        return list(dict.fromkeys(ceil_div(self.height * count, 4) for count in quarters))

    @property
    def blocks(self) -> int:
        return ceil_div(self.tiles, self.open_tasks.block if self.open_tasks else self.block)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.images.oc, self.width)

    @property
    def panel_groups(self) -> int:
        return ceil_div(self.panels, self.open_tasks.panels_each if self.open_tasks else self.panels_each)

    @property
    def tasks(self) -> int:
        return self.blocks * self.panel_groups

    @property
    def workers(self) -> int:
        """The number of workers that get buffers."""
        return self.threads if self.open_tasks else min(self.threads, self.tasks)

    @property
    def slabs_per_tap(self) -> int:
        return ceil_div(self.images.ic, self.depth)

    @property
    def slabs(self) -> int:
        return self.images.axes[0].kernel * self.slabs_per_tap

    # Strides between points, in floats. Transforms touch all points at once, so those must not share a cache set.

    @property
    def inputs_stride(self) -> int:
        return _odd_lines(self.block * self.depth)

    @property
    def weights_stride(self) -> int:
        return _odd_lines(self.depth * self.width)

    @property
    def sums_stride(self) -> int:
        """The stride from the points of one vector to those of the next."""
        return _odd_lines(self.stored_points * self.lanes)

    # Sizes of the buffers, in floats.

    @property
    def slab_size(self) -> int:
        """The size of one slab of a block's transformed inputs."""
        return self.stored_points * self.inputs_stride

    @property
    def activity_size(self) -> int:
        """The size of one tile's activities. A tile has up to 16 groups of outputs."""
        return 16 * self.is_guarded

    @property
    def inputs_size(self) -> int:
        return self.slabs * self.slab_size + self.block * self.activity_size

    @property
    def units_size(self) -> int:
        return self.panels * self.width * self.is_guarded

    @property
    def weights_size(self) -> int:
        return self.stored_points * self.weights_stride

    @property
    def sums_size(self) -> int:
        return self.block * self.vectors * self.sums_stride

    @property
    def all_inputs(self) -> int:
        return self.inputs_size * self.blocks

    @property
    def all_weights(self) -> int:
        return self.weights_size * self.panels * self.slabs

    @property
    def holds_all_weights(self) -> bool:
        return self.shares_weights or self.keeps_weights

    @property
    def own_sizes(self) -> tuple[int, int, int]:
        """The sizes of one worker's inputs, weights and sums. Open plans share their inputs from these buffers too."""
        weights = self.all_weights if self.keeps_weights else self.weights_size * (not self.shares_weights)
        return self.inputs_size * bool(self.open_tasks or not self.shares_inputs), weights, self.sums_size

    @property
    def shared_sizes(self) -> tuple[int, int]:
        """The sizes of the inputs and weights that belong to no worker."""
        return 0 if self.own_sizes[0] else self.all_inputs, self.all_weights * self.shares_weights

    def __str__(self) -> str:
        if self.open_tasks:
            return f"{_name(self.transforms)}, {self.height}x{self.width} tiles, {self.depth} deep"
        notes = {"inputs first": self.shares_inputs, "weights first": self.shares_weights}
        notes["weights kept"] = self.keeps_weights
        tasks = f"{self.tasks} tasks of {self.block}x{self.panels_each * self.width}, {self.depth} deep"
        return f"{_name(self.transforms)}, {self.height}x{self.width} tiles in {tasks}" + "".join(
            f", {note}" for note, holds in notes.items() if holds
        )


def _name(transforms: tuple[Transform, Transform]) -> str:
    sizes, taps = ("x".join(map(str, each)) for each in zip(*transforms, strict=True))
    return f"F({sizes}, {taps})"


def _odd_lines(floats: int) -> int:
    return (ceil_div(floats, 16) | 1) * 16
