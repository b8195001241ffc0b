"""A step is one kernel launch of a plan, with all that is needed to generate its source and to enqueue it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import NamedTuple

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.epilogue import epilogue_formula, function_source
from dnnl_ocl.codegen.extents import Runtime, Scalar, beyond_32_bits, estimate, index_of, parameter_type, scalars_of
from dnnl_ocl.codegen.formula_values import literal
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.parameters import Signature
from dnnl_ocl.codegen.tensors import SCRATCHPAD, SCRATCHPAD_ALIGNMENT, Access, Tensor, aligned_form
from dnnl_runtime.plugin import PostOp, formula

KERNELS = Path(__file__).parent.parent / "kernels"
_STORAGE_TYPES = {"f32": "float", "s32": "int", "s8": "char"}
_RAW_TYPES = {8: "uchar", 16: "ushort", 32: "uint", 64: "ulong"}


class Alignment(NamedTuple):
    """The conditions under which the aligned variant of a kernel may run."""

    pointers: list[int]
    """The alignment that each pointer needs, in bytes."""
    misfit: formula.Int = 0
    """A size expression that is 0 if the runtime sizes and strides allow the aligned variant."""


class JobTraits(NamedTuple):
    """The properties of a kernel that the resident kernel needs in order to run it as a job."""

    effort: formula.Int
    """An upper bound on the loop iterations of one work item."""
    local_bytes: int = 0
    awaits_itself: bool = False
    """Whether the kernel waits for earlier steps itself, with `AWAIT_EARLIER_STEPS`.

    It may read only its `weights` before that point.
    """
    weights: range = range(0)
    """The positions of the pointers that the kernel may read before it waits."""
    is_tiled: bool = False
    """Whether the kernel keeps operand tiles in local memory.

    Such a kernel keeps its own work-group size as a job, and the resident kernel's further work items are idle.
    """


class KernelSource(ABC):
    """The runtime's view of a kernel: its source, its arguments and its work size."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def outgrows_32_bits(self) -> bool: ...

    @property
    @abstractmethod
    def group_size(self) -> int: ...

    @property
    @abstractmethod
    def cooperates(self) -> bool:
        """Whether the kernel needs exactly `group_size`. If not, it may be launched with smaller work-groups."""

    @property
    def scratchpad(self) -> int:
        return 0

    @property
    @abstractmethod
    def work_items(self) -> formula.Int: ...

    @property
    @abstractmethod
    def pointers(self) -> list[formula.Buffer]:
        """The kernel's first arguments. Each is passed as a buffer and a byte offset."""

    @property
    @abstractmethod
    def numbers(self) -> list[Scalar]:
        """The scalar arguments that follow the pointers."""

    @abstractmethod
    def is_wide(self, caps: Capabilities) -> bool:
        """Return whether the kernel uses 64-bit indices."""

    @abstractmethod
    def assumes_alignment(self, caps: Capabilities) -> bool:
        """Return whether there is a separate variant for arguments that meet `alignment`.

        CPUs gain nothing from one.
        """

    @property
    @abstractmethod
    def alignment(self) -> Alignment: ...

    @property
    def unaligned(self) -> KernelSource:
        """The kernel that runs when the arguments do not meet `alignment`."""
        return self

    @property
    def narrowed(self) -> KernelSource | None:
        """The kernel with 32-bit indices, which are much faster on a GPU, if only runtime dims call for 64 bits."""
        return None

    @property
    def misfit(self) -> formula.Int:
        """A size expression that is 0 if the runtime sizes allow the `narrowed` kernel."""
        return 0

    @property
    @abstractmethod
    def writes(self) -> list[bool]:
        """For each pointer, whether the kernel writes through it."""

    @abstractmethod
    def as_job(self, group_size: int) -> tuple[KernelSource, JobTraits] | None:
        """Return this kernel as a job for work-groups of that size, or None if the resident kernel cannot run it.

        The job must not use any pointer that this kernel lacks.
        """

    @abstractmethod
    def source(self, caps: Capabilities, *, aligned: bool) -> str:
        """Return the complete source of the program, which has no `#include`."""


@dataclass(frozen=True)
class Step(KernelSource):
    """A launch of a hand-written kernel over a grid. The kernel function has the same name as its file."""

    file: str | Path
    """The name of a file in this plugin's kernels folder, or the absolute path of any other file."""
    tensors: tuple[Tensor, ...]
    grid: Grid
    macros: Mapping[str, object] = field(default_factory=dict, hash=False)
    post_ops: tuple[PostOp, ...] | None = None
    """The post-ops that `finish` applies before it stores dst. None means that the kernel has no epilogue.

    A tensor called "bias" is added before the post-ops.
    """
    headers: tuple[str, ...] = ()
    """Source that goes between the generated part and the file."""
    starts_evenly: bool = True
    """Whether every vector starts at an index that is a multiple of the number of lanes."""
    reach: formula.Int = 0
    """The largest index that the kernel computes, if the sizes of its tensors and its grid do not bound it."""
    note: str = ""
    """The text that `explain` shows for this step."""
    stand_in: Step | None = None
    """The fallback for a kernel that works only on aligned arguments. It must not need a larger scratchpad."""
    gaps: formula.Int = 0
    """A size expression that is positive if the runtime strides rule out this kernel, so that `stand_in` runs."""
    runs: formula.Int = 1
    """A size expression that is 1 where this step runs, and 0 at the sizes that another step handles."""
    is_narrow: bool = False
    traits: JobTraits | None = None
    """Set if the resident kernel can run this step.

    Unless it is tiled, the kernel must then accept any work-group of whole teams, using local memory in proportion.
    """
    job: Step | None = None
    """An equivalent step with `traits`, which the resident kernel runs in place of this one."""

    @property
    def name(self) -> str:
        return Path(self.file).stem

    @property
    def outgrows_32_bits(self) -> bool:
        static = [tensor.desc for tensor in self.tensors if not tensor.desc.is_runtime]
        extents = [extent for desc in static for extent in (desc.span, *desc.dims)]
        return max(formula.bounds(self.reach)[0], estimate(self.grid.points) * self.grid.team, *extents) > INT32_REACH

    @functools.cached_property
    def scalars(self) -> dict[str, Scalar]:
        """The fields of `args` that follow the pointers. Fields with equal values share one kernel argument."""
        own = [scalar for tensor in self.tensors for scalar in tensor.runtime_scalars()]
        return dict(scalars_of([*own, *self.grid.macros().values(), *self.macros.values()]))

    def only_if(self, runs: formula.Int) -> Step:
        return replace(self, runs=self.runs * runs, stand_in=self.stand_in and self.stand_in.only_if(runs))

    @property
    def group_size(self) -> int:
        return self.grid.group_size

    @property
    def cooperates(self) -> bool:
        return self.grid.cooperates

    @property
    def scratchpad(self) -> int:
        descs = [tensor.desc for tensor in self.tensors if tensor.argument == SCRATCHPAD]
        return max((SCRATCHPAD_ALIGNMENT + desc.dtype.nbytes(desc.offset0) + desc.nbytes for desc in descs), default=0)

    @property
    def work_items(self) -> formula.Int:
        return self.grid.work_items * self.runs

    @property
    def pointers(self) -> list[formula.Buffer]:
        return [tensor.pointer for tensor in self.tensors]

    @property
    def numbers(self) -> list[Scalar]:
        return list(dict.fromkeys(self.scalars.values()))

    def is_wide(self, caps: Capabilities) -> bool:
        return caps.int64 and not self.is_narrow and (self.outgrows_32_bits or self._is_open)

    def assumes_alignment(self, caps: Capabilities) -> bool:
        return not caps.is_cpu and self.grid.lanes > 1 and bool(self._aligned_tensors)

    @property
    def alignment(self) -> Alignment:
        lanes = {tensor: tensor.piece or self.grid.lanes for tensor in self._aligned_tensors}
        pointers = [tensor.desc.dtype.nbytes(lanes[tensor]) if tensor in lanes else 1 for tensor in self.tensors]
        return Alignment(pointers, self.gaps + sum(tensor.misfit(count) for tensor, count in lanes.items()))

    @property
    def unaligned(self) -> Step:
        return self.stand_in or self

    @functools.cached_property
    def narrowed(self) -> Step | None:
        return replace(self, is_narrow=True) if self._is_open and not self.outgrows_32_bits else None

    @property
    def misfit(self) -> formula.Int:
        open_tensors = [tensor for tensor in self.tensors if tensor.desc.is_runtime]
        counts = [tensor.span for tensor in open_tensors] + [index_of(n) for each in open_tensors for n in each.dims]
        return beyond_32_bits([*counts, self.reach, index_of(self.grid.points) * self.grid.team])

    @property
    def writes(self) -> list[bool]:
        return [tensor.is_output for tensor in self.tensors]

    def as_job(self, group_size: int) -> tuple[Step, JobTraits] | None:
        if self.job:
            return replace(self.job, runs=self.runs, is_narrow=self.is_narrow).as_job(group_size)
        if self.traits is None or group_size % self.grid.team:
            return None
        if self.traits.is_tiled:
            return replace(self, grid=replace(self.grid, team=group_size, most_teams=None)), self.traits
        traits = self.traits._replace(local_bytes=self.traits.local_bytes * group_size // self.group_size)
        return replace(self, grid=replace(self.grid, group_size=group_size)), traits

    def source(self, caps: Capabilities, *, aligned: bool) -> str:
        return "\n".join(self._sections(caps, aligned))

    def __str__(self) -> str:
        return f"{self.name} ({self.note or f'{self.grid.lanes} lanes'}, groups of {self.grid.group_size})"

    @functools.cached_property
    def _aligned_tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if self._access(tensor) is Access.ALIGNED]

    @property
    def _is_open(self) -> bool:
        return any(tensor.desc.is_runtime for tensor in self.tensors)

    def _sections(self, caps: Capabilities, aligned: bool) -> Iterator[str]:
        rank = max(len(self.grid.dims), *(tensor.desc.ndims for tensor in self.tensors))
        lanes, is_wide = self.grid.lanes, self.is_wide(caps)
        yield defines(
            {"HAS_INT64": caps.int64, "IS_WIDE": is_wide, "IS_ALIGNED": aligned, "RANK": rank, "LANES": lanes}
        )
        yield defines({**self._signature(caps), **self.grid.macros(), **self.macros})
        yield header("base.cl")
        yield header("point.cl")
        for width in sorted({1, lanes}):
            yield header("conversions.cl", N=width if width > 1 else "")
        for tensor in self.tensors:
            yield self._accessors(tensor, aligned)
        yield header("grid.cl")
        if self.post_ops is not None:
            result = epilogue_formula(self.post_ops, [tensor.name for tensor in self.tensors])
            yield header("functions.cl")
            yield function_source("floatv apply_post_ops(const args_t args, const point_t at, floatv x)", result, lanes)
            yield header("epilogue.cl")
        yield from self.headers
        yield kernel_file(self.file)

    def _signature(self, caps: Capabilities) -> dict[str, str]:
        """Return the macros for the kernel's parameters, and for the `args` struct that passes them to functions."""
        spaces = ["global" if tensor.is_output else "global const" for tensor in self.tensors]
        pointers = [
            (tensor.name, space, f"{space} {_storage_type(tensor)} *")
            for tensor, space in zip(self.tensors, spaces, strict=True)
        ]
        passed_as = {scalar: f"number{position}" for position, scalar in enumerate(self.numbers)}
        signature = Signature.of(
            [(f"{pointer}{name}_base", f"{name}_start") for name, _, pointer in pointers],
            [(parameter_type(scalar), name) for scalar, name in passed_as.items()],
            caps,
        )
        fields, values = [], []
        for name, space, pointer in pointers:
            fields.append(f"{pointer}{name};")
            values.append(f"({pointer})(({space} char *){name}_base + {signature.value(f'{name}_start')})")
        for name, scalar in self.scalars.items():
            fields.append(f"{parameter_type(scalar)} {name};")
            values.append(signature.value(passed_as[scalar]))
        return {
            "FIELDS": " ".join(fields),
            "PARAMETERS": signature.parameters,
            "ARGUMENTS": f"{{{', '.join(values)}}}",
        }

    def _accessors(self, tensor: Tensor, aligned: bool) -> str:
        axis, access = self._lane_axis(tensor), self._access(tensor)
        spelled = (Access.CONTIGUOUS if access is Access.ALIGNED and not aligned else access).name
        if isinstance(dim := tensor.dims[axis], Runtime) and tensor.may_broadcast:
            spelled = f"({dim} == 1 ? REPEATED : {spelled})"
        stored = _storage_type(tensor)
        fields = {"name": tensor.name, "dtype": tensor.desc.dtype, "T": stored, "aligned": aligned_form(stored)}
        text = header("tensor.cl", **fields, offset=tensor.offset(), access=spelled, lane_axis=axis)
        return text + header("output.cl", **fields, access=spelled, lane_axis=axis) if tensor.is_output else text

    def _lane_axis(self, tensor: Tensor) -> int:
        return self.grid.lane_axis if tensor.lane_axis is None else tensor.lane_axis

    def _access(self, tensor: Tensor) -> Access:
        if tensor.piece:
            return tensor.access(self._lane_axis(tensor), tensor.piece)
        return tensor.access(self._lane_axis(tensor), self.grid.lanes, starts_evenly=self.starts_evenly)


def header(file: str, /, **fields: object) -> str:
    """Return a file of kernels/include, with its $fields filled in."""
    return Template(_read(KERNELS / "include" / file)).substitute(fields)


def kernel_file(file: str | Path) -> str:
    return _read(KERNELS / file)


@functools.cache
def _read(path: Path) -> str:
    return f'#line 1 "{path.name}"\n{path.read_text(encoding="utf-8")}'


def defines(macros: Mapping[str, object]) -> str:
    return "\n".join(f"#define {name} {_literal(value)}" for name, value in macros.items())


def _literal(value: object) -> str:
    return literal(value) if isinstance(value, float) else str(int(value) if isinstance(value, bool) else value)


def _storage_type(tensor: Tensor) -> str:
    return _STORAGE_TYPES.get(tensor.desc.dtype) or _RAW_TYPES[tensor.desc.dtype.bits]


def register_budget(resident: int, group_size: int, caps: Capabilities) -> str:
    """Return a statement that budgets a kernel's registers for `resident` work-groups per compute unit.

    NVIDIA's assembler then neither exceeds that budget nor economizes below it; see `ptx.finished`. For other drivers
    the statement is empty.
    """
    is_nvidia = caps.tensor_cores and "cl_nv_compiler_options" in caps.extensions
    return f'asm volatile("//resident {resident} of {group_size}");' if is_nvidia else ""
