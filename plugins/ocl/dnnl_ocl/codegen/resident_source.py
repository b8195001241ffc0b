"""Combining the sources of several kernels into one program, in which kernels/resident.cl calls them as functions."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Reciprocal, ceil_div
from dnnl_ocl.codegen.step import JobTraits, KernelSource, defines, header, kernel_file

MOST_BUFFERS = 120
"""The resident kernel's buffer arguments.

With its other arguments they fit the 1,024 bytes that OpenCL guarantees. Each further one would slow every launch.
"""
HEAD_WORDS, TABLE_WORDS = 32, 2048
MOST_POLLS = 1 << 24
"""The number of polls after which a wait is given up. They take seconds on a GPU, far longer than any job."""
_BUFFERS_OF_A_WARP = 8
_OWN_LOCAL_BYTES = 8 * (TABLE_WORDS + MOST_BUFFERS) + 256

_KERNEL = re.compile(r"^kernel (?:WHOLE_GROUP )?void \w+\(", re.MULTILINE)
_MACRO = re.compile(r"^ *#define (\w+)", re.MULTILINE)
_DECLARATIONS = {
    re.compile(r"^(?:INLINE|static) (?:WIDE\(\w+\)|[\w ]+?) \*?(\w+)\(", re.MULTILINE): "{}",
    re.compile(r"^(?:typedef [^{;]*?|\} )(\w+);", re.MULTILINE): "{}",
    re.compile(r"^enum \{ (.*) \}", re.MULTILINE): "{}",
    re.compile(r"^ELTWISE\((\w+)\)", re.MULTILINE): "eltwise_{}",
}
"""The patterns with which this plugin's sources declare a name at file scope, each with the format of that name."""


class JobBody(NamedTuple):
    kernel: KernelSource
    traits: JobTraits
    aligned: bool


def room_for_a_job(caps: Capabilities) -> int:
    """Return the bytes of local memory that the resident kernel leaves for a job."""
    return max(caps.local_memory, caps.tensor_core_memory) - _OWN_LOCAL_BYTES


def resident_source(bodies: Mapping[int, JobBody], caps: Capabilities) -> str:
    """Return the source of a resident kernel that can run these bodies. Its table refers to each body by its key."""
    buffers = range(MOST_BUFFERS)
    cases = (f"case {n}: job{n}(job, bases, pointers, numbers); break;" for n in bodies)
    macros = {
        "IS_JOB": 1,
        "HAS_PTX": "cl_nv_compiler_options" in caps.extensions,
        "JOB_GROUP_SIZE": caps.job_group_size,
        "MOST_POLLS": MOST_POLLS,
        "MOST_BUFFERS": MOST_BUFFERS,
        "HEAD_WORDS": HEAD_WORDS,
        "TABLE_WORDS": TABLE_WORDS,
        "ROOM_BYTES": 16 * ceil_div(max(1, *(body.traits.local_bytes for body in bodies.values())), 16),
        "BUFFER_PARAMETERS": ", ".join(f"global uchar *buffer{n}" for n in buffers),
        "NOTE_BUFFERS(item)": " ".join(_noting(buffers, caps.job_group_size)),
        "RUN_BODY(body, job, bases, pointers, numbers)": f"switch (body) {{ {' '.join(cases)} }}",
    }
    functions = (line for n, body in bodies.items() for line in _as_function(f"job{n}", body, caps))
    return "\n".join((defines(macros), header("jobs.cl"), *functions, kernel_file("resident.cl")))


def _noting(buffers: range, group_size: int) -> Iterator[str]:
    """Yield the statements that copy the buffer arguments to an array, since arguments cannot be indexed.

    The first read of an argument is slow, so the copies are spread over the warps.
    """
    for first in buffers[::_BUFFERS_OF_A_WARP]:
        copies = (f"bases[{n}] = buffer{n};" for n in buffers[first : first + _BUFFERS_OF_A_WARP])
        yield f"if (item == {first // _BUFFERS_OF_A_WARP * 32 % group_size}) {{ {' '.join(copies)} }}"


def _as_function(name: str, body: JobBody, caps: Capabilities) -> Iterator[str]:
    """Yield a kernel's source as a function, followed by a wrapper that reads its arguments from the table.

    Every name that the source declares gets a prefix. Macros do the renaming, because the source forms some names by
    pasting tokens.
    """
    # Unlike a kernel, a function has no limit on the size of its arguments.
    source = body.kernel.source(replace(caps, parameter_bytes=sys.maxsize), aligned=body.aligned)
    macros = dict.fromkeys(_MACRO.findall(source))
    found = (form.format(each) for pattern, form in _DECLARATIONS.items() for each in pattern.findall(source))
    renamed = {each: f"{name}_{each}" for names in found for each in names.split(", ") if each not in macros}
    yield defines(renamed)
    yield _KERNEL.sub(f"INLINE void {name}_kernel(const job_t job, ", source)
    yield from (f"#undef {each}" for each in (*macros, *renamed))

    arguments = [f"BASE_OF(pointers[{n}]), START_OF(pointers[{n}])" for n in range(len(body.kernel.pointers))]
    for n, number in enumerate(body.kernel.numbers):
        arguments.append(f"as_uint2(numbers[{n}])" if isinstance(number, Reciprocal) else f"(long)numbers[{n}]")
    parameters = "const job_t job, local const base_t *bases, local const ulong *pointers, local const ulong *numbers"
    yield f"JOB_INLINE void {name}({parameters}) {{ {name}_kernel(job, {', '.join(arguments)}); }}"
