"""Writing a file so that a failure or an interrupt leaves the old one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dnnl_runtime.errors import Error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. A link stays, and its target is replaced."""
    target = Path(os.path.realpath(path))
    part = target.parent / f".dnnl-{uuid.uuid4().hex}.part"
    try:
        if path.exists() and not path.is_file():  # A pipe or a device has nothing to lose, and must stay what it is.
            with path.open("wb") as file:
                yield file
            return
        with part.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, part)
        part.replace(target)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            part.unlink()
