"""The steps of a Winograd convolution: first the transforms that all tasks share, then the tasks."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Condition, Int, Pointer, Span
from dnnl_cpu_numba.isa import CACHE_LINE_FLOATS
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ceil_div, unravel
from dnnl_cpu_numba.kernels.winograd.bounds import Bounds
from dnnl_cpu_numba.kernels.winograd.plan import WinogradPlan
from dnnl_cpu_numba.kernels.winograd.stages import Ahead, Stages
from dnnl_cpu_numba.runtime.counters import atomic_add
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula


@dataclass(frozen=True)
class Winograd:
    plan: WinogradPlan
    src: TensorRef
    """[mb, ic, d, h, w], with contiguous channels."""
    weights: TensorRef
    """[oc, ic, d, h, w], in blocks of whole vectors of output channels."""
    epilogue: Epilogue
    room: TensorRef
    """A scratchpad of `room_size` floats."""

    @staticmethod
    def room_size(plan: WinogradPlan) -> int:
        return plan.workers * (CACHE_LINE_FLOATS + sum(plan.own_sizes)) + sum(plan.shared_sizes) + plan.units_size

    def __str__(self) -> str:
        return str(self.plan)

    def emit(self, program: KernelDraft) -> None:
        if self.plan.is_guarded:
            self._emit_units(program)
        self._emit_shared(program)
        self._emit_worker(program.step(formula.least(self.plan.workers, self.plan.tasks)))

    # The scratchpad holds the workers' task counters, their own buffers, the shared buffers, and the units.

    def _counter(self, v: JobFunction, worker: Int) -> Pointer:
        return (v.view(self.room).base + worker * CACHE_LINE_FLOATS).to("i64")

    def _own(self, v: JobFunction, worker: Int) -> Pointer:
        return v.view(self.room).base + (self.plan.workers * CACHE_LINE_FLOATS + worker * sum(self.plan.own_sizes))

    def _shared_inputs(self, v: JobFunction, block: Int) -> Pointer:
        plan = self.plan
        return self._own(v, plan.workers) + block * plan.inputs_size if plan.shared_sizes[0] else self._own(v, block)

    def _weights(self, v: JobFunction, panel: Int, slab: Int) -> Pointer:
        plan = self.plan
        shared, own = self._own(v, plan.workers) + plan.shared_sizes[0], self._own(v, v.job) + plan.own_sizes[0]
        number = panel * plan.slabs + slab if plan.holds_all_weights else 0
        return (shared if plan.shares_weights else own) + number * plan.weights_size

    def _units(self, v: JobFunction) -> Pointer:
        return v.view(self.room).base + (self.room_size(self.plan) - self.plan.units_size)

    def _stages(self, v: JobFunction) -> Stages:
        return Stages(v, self.plan, self.src, self.weights, self._units(v))

    def _emit_units(self, program: KernelDraft) -> None:
        v = program.step(ceil_div(self.plan.images.oc, self.plan.lanes))
        (self._units(v) + v.job * v.lanes).store(Bounds(v, self.plan).choose_units(self.weights, v.job))

    def _emit_shared(self, program: KernelDraft) -> None:
        plan = self.plan
        bands_each = ceil_div(plan.sharing.block, plan.height)
        all_bands = plan.blocks * bands_each if plan.open_tasks else ceil_div(plan.tiles, plan.height)
        parts = ceil_div(plan.height, plan.shared_rows)
        of_inputs = all_bands * parts * plan.sharing.shares_inputs
        of_weights = plan.panels * plan.slabs * plan.vectors * plan.shares_weights
        v = program.step(formula.greatest(of_inputs + of_weights, 1))
        stages, first = self._stages(v), v.size(of_inputs)
        for _ in v.when(v.compare(v.job, "==", 0)):
            with v.loop(plan.workers) as worker:
                self._counter(v, worker)[0] = 0
        for _ in v.when(first != 0 and v.compare(v.job, "<", first)):
            block, band, part = unravel(v.job, [v.size(plan.blocks), v.size(bands_each), parts])
            rows = Span(part * plan.shared_rows, (part + 1) * plan.shared_rows)
            stages.transform_bands(block, Span(band, band + 1), rows, self._shared_inputs(v, block))
        for _ in v.when(of_weights > 0 and v.compare(first - 1, "<", v.job)):
            panel, slab, vector = unravel(v.job - first, [plan.panels, plan.slabs, plan.vectors])
            stages.transform_weights(panel, slab, Span(vector, vector + 1), self._weights(v, panel, slab))

    def _emit_worker(self, v: JobFunction) -> None:
        """Emit a worker, which runs its own tasks and then steals those of others. Its buffers stay in its cache."""
        plan, workers, last_block = self.plan, v.size(v.jobs), v.stack(1)
        last_block[0] = -1
        with v.loop(workers) as turn:
            owner = (v.job + turn) % workers
            first, stop = (share * v.size(plan.tasks) // workers for share in (owner, owner + 1))
            with v.repeat() as go_on:
                task = first + atomic_add(v, self._counter(v, owner), 1)
                go_on(v.compare(task, "<", stop))
                block, group = unravel(task, [v.size(plan.blocks), v.size(plan.panel_groups)])
                self._emit_task(v, block, group, last_block[0])
                last_block[0] = block

    def _emit_task(self, v: JobFunction, block: Int, group: Int, last_block: Int) -> None:
        """`last_block` is the block of this worker's previous task, or -1."""
        plan, stages, own = self.plan, self._stages(v), self._own(v, v.job)
        first_tile, tiles = stages.tiles_of(block)
        bands = (tiles + (plan.height - 1)) // plan.height
        has_own_inputs, panels = (
            v.compare(v.size(plan.sharing.shares_inputs), "==", 0),
            v.size(plan.sharing.panels_each),
        )
        inputs, sums = own.where(has_own_inputs, self._shared_inputs(v, block)), own + sum(plan.own_sizes[:2])
        lacks_weights: Condition = v.compare(last_block, "<", 0) if plan.keeps_weights else not plan.shares_weights
        for _ in v.when(v.all_of(has_own_inputs, v.compare(block, "!=", last_block))):
            stages.transform_bands(block, Span(0, bands), Span(0, plan.height), inputs)
        with v.loop(group * panels, v.minimum((group + 1) * panels, plan.panels)) as panel:
            with v.loop(plan.slabs) as slab:
                weights = self._weights(v, panel, slab)
                for _ in v.when(lacks_weights):
                    stages.transform_weights(panel, slab, Span(0, plan.vectors), weights)
                ahead = self._ahead(stages, weights, block, panel, slab)
                stages.multiply(inputs + slab * plan.slab_size, weights, sums, slab, tiles, ahead)
            with v.loop(tiles) as row:
                row_sums = sums + row * plan.vectors * plan.sums_stride
                stages.transform_sums(row_sums, first_tile + row, panel, self.epilogue, stages.activity(inputs, row))

    def _ahead(self, stages: Stages, weights: Pointer, block: Int, panel: Int, slab: Int) -> Ahead:
        """Describe what to prefetch: the next weights, the pixels of dst, and at the end the next block of src."""
        v, plan = stages.v, self.plan

        def fetch_pixels(point: Int, band: Int) -> None:
            fetches = v.compare(0, "<", v.size(plan.sharing.fetches_pixels))
            for _ in v.when(v.all_of(fetches, v.compare(slab, "==", plan.slabs - 1))):
                for tensor in self.epilogue.tensors:
                    if tensor.desc.dims == self.epilogue.dst.desc.dims:
                        stages.fetch(tensor, block, panel * plan.width, plan.width, point, band, is_src=False)
                has_own_inputs = v.compare(v.size(plan.sharing.shares_inputs), "==", 0)
                for _ in v.when(v.all_of(has_own_inputs, v.compare(panel, "==", plan.panels - 1))):
                    stages.fetch(self.src, block + 1, 0, plan.images.ic, point, band, is_src=True)

        if plan.holds_all_weights:
            following = weights + plan.weights_stride
            lines = ceil_div(plan.weights_size, CACHE_LINE_FLOATS)
            return Ahead(lambda line: [following + line * CACHE_LINE_FLOATS], lines, fetch_pixels)
        next_panel, next_slab = unravel(panel * plan.slabs + slab + 1, [plan.panels + 1, plan.slabs])
        filters = [stages.filter(next_panel, next_slab, vector, 0) for vector in range(plan.vectors)]
        (_, channel, _, down, across), (rows, columns) = self.weights.strides, plan.transforms
        taps = rows.taps * columns.taps
        if channel >= max(down, across):  # A channel's taps are contiguous, and so are a slab's channels.
            lines = ceil_div(plan.depth * channel, CACHE_LINE_FLOATS)
            return Ahead(lambda line: [each + line * CACHE_LINE_FLOATS for each in filters], lines, fetch_pixels)

        def by_taps(line: Int) -> list[Pointer]:
            offset = line // plan.depth * (across or down) + line % plan.depth * channel
            return [each + offset for each in filters]

        return Ahead(by_taps, taps * plan.depth, fetch_pixels)
