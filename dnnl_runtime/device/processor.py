"""The name of the host's processor. Tuned plans and saved programs serve only processors of the same name."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import platform
import re
import sys
from pathlib import Path


@functools.cache
def processor_name() -> str:
    name = ""
    with contextlib.suppress(OSError):
        name = _as_the_system_names_it()
    return name.strip() or platform.machine()


def name_in_cpuinfo(path: Path) -> str:
    """Read the processor's name. Arm cores have only numbers, and one chip may have several kinds of core."""
    with path.open(errors="replace") as facts:
        first_core = "".join(iter(lambda: facts.readline().lstrip("\n"), ""))
        if "CPU part" not in first_core:  # The other cores would take milliseconds to read on a large machine.
            found = re.search(r"^model name\s*:(.*)", first_core, re.MULTILINE)
            return found[1].strip() if found else ""
        text = first_core + facts.read()
    makers, parts = (re.findall(rf"^CPU {key}\s*: *(\w+)", text, re.MULTILINE) for key in ("implementer", "part"))
    return "Arm " + " + ".join(sorted({f"{maker}:{part}" for maker, part in zip(makers, parts, strict=False)}))


def _as_the_system_names_it() -> str:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    if sys.platform == "darwin":
        name = ctypes.create_string_buffer(256)
        room = ctypes.byref(ctypes.c_size_t(len(name)))
        failed = ctypes.CDLL(None).sysctlbyname(b"machdep.cpu.brand_string", name, room, None, ctypes.c_size_t(0))
        return "" if failed else name.value.decode(errors="replace")
    return name_in_cpuinfo(Path("/proc/cpuinfo"))
