"""The steps of a Winograd convolution: what all tasks share, then the tasks."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Index, Int, Pointer
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import ceil_div, unravel
from dnnl_cpu_numba.kernels.winograd.bounds import Bounds
from dnnl_cpu_numba.kernels.winograd.plan import WinogradPlan
from dnnl_cpu_numba.kernels.winograd.stages import LINE, Ahead, Stages
from dnnl_cpu_numba.runtime.program import Program, Step, Tensor

_UNITS_EACH = 4  # Vectors of filters, as many as repay waking a thread.


@dataclass(frozen=True)
class Winograd:
    plan: WinogradPlan
    src: Tensor
    """[mb, ic, d, h, w], with contiguous channels."""
    weights: Tensor
    """[oc, ic, d, h, w], in blocks of a vector of output channels."""
    epilogue: Epilogue
    room: Tensor
    """Of `room_size` floats."""

    @staticmethod
    def room_size(plan: WinogradPlan) -> int:
        return plan.workers * (LINE + plan.sums_size) + plan.all_inputs + plan.all_weights + plan.units_size

    def __str__(self) -> str:
        return str(self.plan)

    def emit(self, program: Program) -> None:
        if self.plan.is_guarded:
            self._emit_units(program)
        self._emit_shared(program)
        self._emit_worker(program.step(self.plan.workers))

    def _buffers(self, v: Step) -> tuple[Pointer, Pointer, Pointer, Pointer]:
        """A line for each worker that counts its tasks as they are taken; inputs, weights and sums."""
        start = v.view(self.room).base
        inputs = start + self.plan.workers * LINE
        weights = inputs + self.plan.all_inputs
        return start, inputs, weights, weights + self.plan.all_weights

    def _units(self, v: Step) -> Pointer:
        return v.view(self.room).base + (self.room_size(self.plan) - self.plan.units_size)

    def _stages(self, v: Step) -> Stages:
        return Stages(v, self.plan, self.src, self.weights, self._units(v))

    def _emit_units(self, program: Program) -> None:
        vectors = ceil_div(self.plan.images.oc, self.plan.lanes)
        v = program.step(ceil_div(vectors, _UNITS_EACH))
        with v.loop(v.job * _UNITS_EACH, v.minimum((v.job + 1) * _UNITS_EACH, vectors)) as vector:
            (self._units(v) + vector * v.lanes).store(Bounds(v, self.plan).choose_units(self.weights, vector))

    def _emit_shared(self, program: Program) -> None:
        plan = self.plan
        bands = ceil_div(plan.tiles, plan.height) * plan.shares_inputs
        slabs = plan.panels * plan.slabs * plan.shares_weights
        v = program.step(max(bands + slabs, 1))
        stages, (taken, inputs, weights, _) = self._stages(v), self._buffers(v)
        for _ in v.when(v.compare(v.job, "==", 0)):
            with v.loop(plan.workers) as worker:
                (taken + worker * LINE).to("i64")[0] = 0
        for _ in v.when(bands > 0 and v.compare(v.job, "<", bands)):
            block, band = unravel(v.job, [plan.blocks, plan.bands])
            stages.transform_bands(block, band, band + 1, inputs + block * plan.inputs_size)
        for _ in v.when(slabs > 0 and v.compare(bands - 1, "<", v.job)):
            panel, slab = unravel(v.job - bands, [plan.panels, plan.slabs])
            stages.transform_weights(panel, slab, weights + (v.job - bands) * plan.weights_size)

    def _emit_worker(self, v: Step) -> None:
        """A job has buffers of its own, which stay in its cache. It takes its own tasks, then those of others."""
        plan, (taken, *buffers) = self.plan, self._buffers(v)
        with v.loop(plan.workers) as turn:
            owner = (v.job + turn) % plan.workers
            first, stop = (share * plan.tasks // plan.workers for share in (owner, owner + 1))
            with v.repeat() as go_on:
                counter = (taken + owner * LINE).to("i64")
                task = first + Index.of(v, v.value(f"atomicrmw add ptr {counter}, i64 1 monotonic"))
                go_on(v.compare(task, "<", stop))
                self._emit_task(v, task, *buffers)

    def _emit_task(self, v: Step, task: Int, inputs: Pointer, weights: Pointer, sums: Pointer) -> None:
        plan, stages = self.plan, self._stages(v)
        block, group = unravel(task, [plan.blocks, plan.panel_groups])
        tiles = v.minimum(plan.block, plan.tiles - block * plan.block) if plan.tiles % plan.block else plan.block
        bands = (tiles + (plan.height - 1)) // plan.height
        inputs += (block if plan.shares_inputs else v.job) * plan.inputs_size
        sums += v.job * plan.sums_size
        if not plan.shares_inputs:
            stages.transform_bands(block, 0, bands, inputs)
        with v.loop(group * plan.panels_each, v.minimum((group + 1) * plan.panels_each, plan.panels)) as panel:
            with v.loop(plan.slabs) as slab:
                own = weights + (panel * plan.slabs + slab if plan.shares_weights else v.job) * plan.weights_size
                if not plan.shares_weights:
                    stages.transform_weights(panel, slab, own)
                ahead = self._ahead(stages, own, block, panel, slab)
                stages.multiply(inputs + slab * plan.slab_size, own, sums, slab, bands, ahead)
            with v.loop(tiles) as row:
                row_sums = sums + row * plan.vectors * plan.sums_stride
                stages.transform_sums(
                    row_sums, block * plan.block + row, panel, self.epilogue, stages.activity(inputs, row)
                )

    def _ahead(self, stages: Stages, own: Pointer, block: Int, panel: Int, slab: Int) -> Ahead:
        """The next weights, the pixels of the results, and at the end those of the next block."""
        v, plan = stages.v, self.plan

        def fetch_pixels(point: Int, band: Int) -> None:
            for _ in v.when(plan.fetches_pixels and v.compare(slab, "==", plan.slabs - 1)):
                for tensor in self.epilogue.tensors:
                    if tensor.desc.dims == self.epilogue.dst.desc.dims:
                        stages.fetch(tensor, block, panel * plan.width, plan.width, point, band, is_src=False)
                for _ in v.when(not plan.shares_inputs and v.compare(panel, "==", plan.panels - 1)):
                    stages.fetch(self.src, block + 1, 0, plan.images.ic, point, band, is_src=True)

        if plan.shares_weights:
            return Ahead([own + plan.weights_stride], ceil_div(plan.weights_size, LINE), fetch_pixels)
        next_panel, next_slab = unravel(panel * plan.slabs + slab + 1, [plan.panels + 1, plan.slabs])
        filters = [stages.filter(next_panel, next_slab, vector, 0) for vector in range(plan.vectors)]
        return Ahead(filters, ceil_div(plan.depth * self.weights.desc.strides[1], LINE), fetch_pixels)
