"""The differences between operating systems in making and linking an object file."""

from __future__ import annotations

import ctypes
import sys
from functools import cache

from dnnl_cpu_numba.ir.function import INLINE_STACK_PROBES

_MATHS = ("cos", "erf", "erfc", "exp", "expm1", "fmod", "log", "log1p", "pow", "sin", "tanh")
C_FUNCTIONS = ("calloc", "free", "memcpy", "memmove", "memset", *_MATHS, *(f"{name}f" for name in _MATHS))
"""The functions that compiled code may call, besides `sched_yield`. Every system's C library has them."""


def for_system(source: str, triple: str) -> tuple[str, str]:
    """Adapt the IR and the target triple to the operating system of a process with this triple."""
    if "windows" not in triple:
        return source, triple
    # The object is ELF with the Windows calling convention, which LLVM's older linker handles well. On Windows LLVM
    # always probes the stack through __chkstk, and would read the attribute's value as the name of another probe
    # function.
    return source.replace(INLINE_STACK_PROBES, ""), f"{triple}-elf"


def has_jit_link(triple: str) -> bool:
    """llvmlite has only LLVM's older linker on Windows."""
    return "windows" not in triple


def addressing(triple: str) -> dict[str, str]:
    """Choose the code model. The older linker may put code and its constants too far apart for 32-bit offsets."""
    return {"reloc": "pic", "codemodel": "small"} if has_jit_link(triple) else {"reloc": "static", "codemodel": "large"}


@cache
def imported_symbols() -> dict[str, int]:
    """Return the symbols that the linker must be given. A Windows process holds several C libraries, some old."""
    if sys.platform != "win32":
        return {}
    functions = {name: ctypes.CDLL("ucrtbase")[name] for name in C_FUNCTIONS}
    functions["sched_yield"] = ctypes.CDLL("kernel32")["SwitchToThread"]
    functions["__chkstk"] = ctypes.CDLL("ntdll")["__chkstk"]
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
