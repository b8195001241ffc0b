"""The matrix instructions as inline PTX, and the edits of a binary that the driver's compiler cannot be asked for."""

from __future__ import annotations

import re

from dnnl_ocl.codegen.step import header
from dnnl_runtime import DataType

SLICE_BYTES = 32
_TYPES = {"f32": "tf32"}


def basics() -> str:
    """Return the source of the instructions that copy, wait and shuffle."""
    return header("ptx.cl")


def mma(name: str, left: DataType, right: DataType) -> str:
    """Return a C function that adds a warp's product of 16 x 8 results, over 32 bytes of the depth."""
    sums = ", ".join(f'"+{_constraint(left)}"(sums[{i}])' for i in range(4))
    instruction = f"mma.sync.aligned.m16n8k{_depth(left)}.row.col.{_types(left, right)}.{_sum_type(left)}"
    return f"""
INLINE void {name}(term_t *sums, const uint *a, const uint b0, const uint b1) {{
    asm("{instruction} {_registers(0, 4)}, {_registers(4, 4)}, {_registers(8, 2)}, {_registers(0, 4)};"
        : {sums} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}}"""


def wgmma(
    name: str, left: DataType, right: DataType, columns: int, transposes_left: bool | None, transposes_right: bool
) -> str:
    """Return a C function that starts four warps' product of 64 rows, over 32 bytes of the depth.

    If `transposes_left` is None, the left operand is in registers.
    """
    count = columns // 2
    sums = ", ".join(f'"+{_constraint(left)}"(sums[{i}])' for i in range(count))
    if transposes_left is None:
        parameter, a, values = "const uint *a", _registers(count + 2, 4), ", ".join(f'"r"(a[{i}])' for i in range(4))
    else:
        parameter, a, values = "const ulong a", f"%{count + 2}", '"l"(a)'
    signs = [1, 1] if left.is_float else []
    transposes = [int(each) for each in (transposes_left, transposes_right) if each is not None and left.bits == 16]
    operands = ", ".join(map(str, (_registers(0, count), a, f"%{count}", "adds", *signs, *transposes)))
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}k{_depth(left)}.{_types(left, right)}"
    return f"""
INLINE void {name}(term_t *sums, {parameter}, const ulong b, const int adds) {{
    asm volatile("//sm_90a {{ .reg .pred adds; setp.ne.b32 adds, %{count + 1}, 0; {instruction} {operands}; }}"
        : {sums} : "l"(b), "r"(adds), {values});
}}"""


def finished(binary: bytes) -> bytes:
    """Edit one of NVIDIA's binaries, which are PTX text, to enable wgmma and to limit its registers."""
    if b"//sm_90a " in binary:
        binary = re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(b"//sm_90a ", b"")
        # Some kernels need version 8.5. Asking for it everywhere lets the probe speak for them all.
        binary = re.sub(rb"\.version 8\.[0-4]\b", b".version 8.5", binary)
    if resident := re.search(rb"//resident (\d+)(?: of (\d+))?", binary):
        if b".reqntid" not in binary:  # The assembler heeds the count only if it knows the size of a group.
            binary = re.sub(rb"\.entry [^)]*\)", rb"\g<0>\n.maxntid %b, 1, 1" % resident[2], binary)
        binary = re.sub(rb"\.(req|max)ntid .*", rb"\g<0>\n.minnctapersm " + resident[1], binary)
    return binary


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _types(left: DataType, right: DataType) -> str:
    return ".".join((_sum_type(left), _TYPES.get(left, left), _TYPES.get(right, right)))


def _sum_type(dtype: DataType) -> str:
    return "f32" if dtype.is_float else "s32"


def _constraint(dtype: DataType) -> str:
    return "f" if dtype.is_float else "r"


def _depth(dtype: DataType) -> int:
    return SLICE_BYTES // dtype.nbytes(1)
