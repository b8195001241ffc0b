"""Finding and reading the files that a user names."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TextIO

import tomli

from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.dispatch.hints import installing_extra
from dnnl_runtime.errors import ConfigError, suggest

MAX_CHARACTERS = 4_000_000
MAX_INCLUDES = 10_000
MAX_DEPTH = 16
HUB_SCHEME = "hf://"
_OTHER_FILES = (
    "for a list of shapes, name its primitive with --op; for a verbose log, add --op verbose;"
    " a batch file with options is for `dnnl benchdnn --batch=FILE`"
)
_HUB_FILE = re.compile(r"(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


class HubError(ConfigError):
    """A file could not be downloaded from the Hugging Face hub."""


class Includes:
    """Tracks nested includes, and refuses cycles, deep nesting and an excessive total size."""

    def __init__(self, most_characters: int = MAX_CHARACTERS) -> None:
        """`most_characters` limits all files together. A file counts each time it is included."""
        self._most_characters = most_characters
        self._open: list[Path] = []
        self._count = self._characters = 0

    def find(self, source: ConfigValue, folders: Iterable[Path] = ()) -> Path:
        """Locate an included file. As in benchdnn, also look beside each file being read, then in `folders`."""
        beside = (ConfigValue(source.raw, source.key, file).path() for file in reversed(self._open))
        places = (source.path(), *beside, *(folder / source.text() for folder in folders))
        return next(filter(os.path.exists, places), places[0])

    @contextlib.contextmanager
    def entering(self, path: Path, named_by: ConfigValue) -> Iterator[str]:
        """Yield a file's text. Files entered inside the `with` block count as included by this one."""
        text = read_text(path, named_by)
        self._count, self._characters = self._count + 1, self._characters + len(text)
        if any(map(path.samefile, self._open)):
            raise named_by.error(f"the includes form a cycle: {' -> '.join(map(str, (*self._open, path)))}")
        if len(self._open) >= MAX_DEPTH:
            raise named_by.error(f"includes are nested deeper than the limit of {MAX_DEPTH}")
        if self._count > MAX_INCLUDES or self._characters > self._most_characters:
            limits = f"{MAX_INCLUDES:,} files or {self._most_characters:,} characters"
            raise named_by.error(f"the includes add up to more than the limit of {limits}")
        self._open.append(path)
        yield text
        self._open.pop()


@contextlib.contextmanager
def reading(path: Path, named_by: ConfigValue) -> Iterator[None]:
    """Turn an `OSError` from reading `path` into an error at the config value that names the file."""
    if "\0" in str(path):
        raise named_by.expected("a file name")
    try:
        yield
    except OSError as error:
        names: list[str] = []
        if isinstance(error, FileNotFoundError):
            with contextlib.suppress(OSError):
                names = [sibling.name for sibling in path.parent.iterdir()]
        raise named_by.error(f"cannot read {path}: {error.strerror or error}{suggest(path.name, names)}") from None


@contextlib.contextmanager
def needing_extra(named_by: ConfigValue, extra: str = "models") -> Iterator[None]:
    """Turn a failed import of an optional library into an error that says which extra to install."""
    try:
        yield
    except ImportError as error:
        advice = f"install the extra: {installing_extra(extra)}"
        raise named_by.error(f"this needs the module {error.name}; {advice}") from None


@contextlib.contextmanager
def opened_text(path: Path, named_by: ConfigValue, errors: str = "strict") -> Iterator[TextIO]:
    """Open a text file in UTF-8, or in the UTF-16 that Windows PowerShell's `>` writes."""
    with (
        reading(path, named_by),
        path.open("rb") as raw,
        # Peek, as a pipe can be read only once.
        io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors) as file,
    ):
        yield file


def read_text(path: Path, named_by: ConfigValue) -> str:
    try:
        with opened_text(path, named_by) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: expected UTF-8 or UTF-16 text; save it with one of those encodings") from None
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"{path}: longer than the limit of {MAX_CHARACTERS:,} characters")
    return text


def parse_toml(text: str, path: Path) -> ConfigValue:
    try:
        return ConfigValue(tomli.loads(text), file=path)
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()[:120]
        hint = "" if path.suffix.lower() == ".toml" else f"\n  {_OTHER_FILES}"
        raise ConfigError(f"{path}: line {error.lineno}: not valid TOML: {error.msg}\n  {line}{hint}") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def fetch(source: ConfigValue, offline_hint: str, companions: Callable[[Path], Iterable[str]] = lambda _: ()) -> Path:
    """Return the path of a local file, or download "hf://owner/repo[@revision]/file" and return the cached copy.

    `companions` receives that copy, and names further files to download, relative to its folder.
    """
    text = source.text("a file name, or 'hf://owner/repo/file'")
    if not text.startswith(HUB_SCHEME):
        return source.path()
    address = _HUB_FILE.fullmatch(text.removeprefix(HUB_SCHEME))
    if not address:
        raise source.expected("'hf://owner/repo/file', as in 'hf://timm/resnet18.a1_in1k/model.safetensors'")
    with needing_extra(source):
        from huggingface_hub import hf_hub_download

    def download(file: str) -> Path:
        try:
            return Path(hf_hub_download(address["repo"], file, revision=address["revision"]))
        except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
            reason, name = str(error).strip().partition("\n")[0], text.removesuffix(address["file"]) + file
            raise HubError(f"{source.place}: cannot download {name}: {reason}\n  {offline_hint}") from None

    path = download(address["file"])
    for name in companions(path):
        download(str(PurePosixPath(address["file"]).parent / name))
    return path
