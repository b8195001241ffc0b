"""Writing a file so that a failure or an interrupt leaves the old one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dnnl_runtime.errors import Error, check


def check_writable(path: Path) -> None:
    """Raise `InvalidArguments` unless `replacing` can write the path, for which the folder must be writable too."""
    needed = [path] if os.path.exists(path) else []
    if not _is_special(path):
        folder = Path(os.path.realpath(path)).parent if os.path.islink(path) else path.parent
        check(os.path.isdir(folder), f"cannot write {path}: there is no folder {folder}")
        needed.append(folder)
    is_permitted = not os.path.isdir(path) and all(os.access(each, os.W_OK) for each in needed)
    check(is_permitted, f"cannot write {path}: it is a folder, or read-only")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` if the block succeeds. For a symlink, the target is replaced."""
    target = Path(os.path.realpath(path))
    part = target.parent / f".dnnl-{uuid.uuid4().hex}.part"
    try:
        if _is_special(path):  # A pipe or a device has no contents to protect, and must not be replaced by a file.
            with path.open("wb") as file:
                yield file
            return
        with part.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, part)
        _move(part, target)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            part.unlink()


def _move(part: Path, target: Path) -> None:
    try:
        part.replace(target)
    except PermissionError as error:
        if sys.platform == "win32":
            error.strerror = "it is read-only, or another program has it open"
        raise


def _is_special(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)
