"""The steps of a Winograd convolution: first the transforms that all tasks share, then the tasks."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Pointer, Span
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
        per_worker = CACHE_LINE_FLOATS + plan.sums_size
        return plan.workers * per_worker + plan.all_inputs + plan.all_weights + plan.units_size

    def __str__(self) -> str:
        return str(self.plan)

    def emit(self, program: KernelDraft) -> None:
        if self.plan.is_guarded:
            self._emit_units(program)
        self._emit_shared(program)
        self._emit_worker(program.step(formula.least(self.plan.workers, self.plan.tasks)))

    def _buffers(self, v: JobFunction) -> tuple[Pointer, Pointer, Pointer, Pointer]:
        """Split the scratchpad into task counters (a cache line for each worker), inputs, weights and sums."""
        start = v.view(self.room).base
        inputs = start + self.plan.workers * CACHE_LINE_FLOATS
        weights = inputs + self.plan.all_inputs
        return start, inputs, weights, weights + self.plan.all_weights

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
        stages, (taken, inputs, weights, _), first = self._stages(v), self._buffers(v), v.size(of_inputs)
        for _ in v.when(v.compare(v.job, "==", 0)):
            with v.loop(plan.workers) as worker:
                (taken + worker * CACHE_LINE_FLOATS).to("i64")[0] = 0
        for _ in v.when(first != 0 and v.compare(v.job, "<", first)):
            block, band, part = unravel(v.job, [v.size(plan.blocks), v.size(bands_each), parts])
            rows = Span(part * plan.shared_rows, (part + 1) * plan.shared_rows)
            stages.transform_bands(block, Span(band, band + 1), rows, inputs + block * plan.inputs_size)
        for _ in v.when(of_weights > 0 and v.compare(first - 1, "<", v.job)):
            panel, slab, vector = unravel(v.job - first, [plan.panels, plan.slabs, plan.vectors])
            target = weights + (panel * plan.slabs + slab) * plan.weights_size
            stages.transform_weights(panel, slab, Span(vector, vector + 1), target)

    def _emit_worker(self, v: JobFunction) -> None:
        """Emit a worker, which runs its own tasks and then steals those of others. Its buffers stay in its cache."""
        plan, (taken, *buffers) = self.plan, self._buffers(v)
        workers = v.size(v.jobs)
        with v.loop(workers) as turn:
            owner = (v.job + turn) % workers
            first, stop = (share * v.size(plan.tasks) // workers for share in (owner, owner + 1))
            with v.repeat() as go_on:
                task = first + atomic_add(v, (taken + owner * CACHE_LINE_FLOATS).to("i64"), 1)
                go_on(v.compare(task, "<", stop))
                self._emit_task(v, task, *buffers)

    def _emit_task(self, v: JobFunction, task: Int, inputs: Pointer, weights: Pointer, sums: Pointer) -> None:
        plan, stages = self.plan, self._stages(v)
        block, group = unravel(task, [v.size(plan.blocks), v.size(plan.panel_groups)])
        first_tile, tiles = stages.tiles_of(block)
        bands = (tiles + (plan.height - 1)) // plan.height
        has_own_inputs, panels = (
            v.compare(v.size(plan.sharing.shares_inputs), "==", 0),
            v.size(plan.sharing.panels_each),
        )
        inputs += v.select(has_own_inputs, v.job, block) * plan.inputs_size
        sums += v.job * plan.sums_size
        for _ in v.when(has_own_inputs):
            stages.transform_bands(block, Span(0, bands), Span(0, plan.height), inputs)
        with v.loop(group * panels, v.minimum((group + 1) * panels, plan.panels)) as panel:
            with v.loop(plan.slabs) as slab:
                own = weights + (panel * plan.slabs + slab if plan.shares_weights else v.job) * plan.weights_size
                if not plan.shares_weights:
                    stages.transform_weights(panel, slab, Span(0, plan.vectors), own)
                ahead = self._ahead(stages, own, block, panel, slab)
                stages.multiply(inputs + slab * plan.slab_size, own, sums, slab, tiles, ahead)
            with v.loop(tiles) as row:
                row_sums = sums + row * plan.vectors * plan.sums_stride
                stages.transform_sums(row_sums, first_tile + row, panel, self.epilogue, stages.activity(inputs, row))

    def _ahead(self, stages: Stages, own: Pointer, block: Int, panel: Int, slab: Int) -> Ahead:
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

        if plan.shares_weights:
            following = own + plan.weights_stride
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
