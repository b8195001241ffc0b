"""Detects forks. GNU OpenMP hangs or kills a child that uses its parent's threads, whichever library started them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat.


def may_have_threads() -> bool:
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return "numba" in sys.modules or "torch" in sys.modules


def threads_are_inherited() -> bool:
    """Whether this process was forked, before this module loaded, from one that had threads. If in doubt, say yes."""
    if sys.platform != "linux":  # Only Linux reports it. Windows has no fork, and macOS's Python spawns by default.
        return False
    own, parent = Path("/proc/self"), Path(f"/proc/{os.getppid()}")
    try:
        flags = int((own / "stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    if not flags & _FORKED_WITHOUT_EXEC or not may_have_threads():
        return False
    with contextlib.suppress(OSError):
        if (parent / "exe").samefile(own / "exe"):  # Otherwise the parent has exited and this process was adopted.
            return bool(re.search(rb"libgomp|/numba/", (parent / "maps").read_bytes()))
    return True
