"""How much memory this process holds, as Linux tells it."""

from __future__ import annotations

import re
from pathlib import Path


def resident_bytes(field: str = "VmHWM") -> int:
    """The peak so far, or with "VmRSS" the present size. Unlike `ru_maxrss`, the peak starts anew with the program."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
