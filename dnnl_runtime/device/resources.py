"""The cores and the memory that this process may use, within its affinity and its container's quotas."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dnnl_runtime.errors import DeviceError

_ROOT = Path("/")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        # Both cgroup versions give the time that the group may run, and the period that this quota applies to.
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period] if quota > 0 and period > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


@cache
def available_memory() -> int:
    """The machine's memory in bytes, or the container's if that is less. Swap does not count."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def check_room(nbytes: int) -> None:
    """Raise if `nbytes` exceeds the available memory. The system might overcommit, and kill the process later."""
    if nbytes > available_memory():
        raise DeviceError(f"cannot allocate {nbytes:,} bytes of host memory: there are {available_memory():,}")


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup (v1 or v2) and its ancestors. A container may hide some."""
    try:
        lines = os.fsdecode((_ROOT / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount, group = _ROOT / "sys/fs/cgroup" / (controller if controllers else ""), Path(path.lstrip("/"))
            yield from (mount / each for each in (group, *group.parents))


def _numbers(*paths: Path) -> list[int]:
    """Read the integers in the files. Returns an empty list if a file is missing or says "max"."""
    try:
        return [int(word) for path in paths for word in path.read_bytes().split()]
    except (OSError, ValueError):
        return []
