"""When a file last changed, by a stamp that programs do not restore as they do the time of modification."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

_WINDOWS_TICKS_BEFORE_1970, _NS_PER_WINDOWS_TICK = 116_444_736_000_000_000, 100


def changed_at_ns(path: str | Path, status: os.stat_result) -> int:
    """`status` is that of the file. On Windows its `st_ctime` is the time of creation, which no write moves."""
    if sys.platform != "win32":
        return status.st_ctime_ns
    import msvcrt

    basic_info, times = 0, (ctypes.c_int64 * 5)()  # Creation, access, write and change, and then the attributes.
    with open(path, "rb", buffering=0) as file:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        is_known = ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, basic_info, times, ctypes.sizeof(times))
    if not (is_known and times[3]):  # FAT keeps no such time.
        return status.st_mtime_ns
    return int(times[3] - _WINDOWS_TICKS_BEFORE_1970) * _NS_PER_WINDOWS_TICK
