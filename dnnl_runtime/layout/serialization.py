"""The stored form of a memory descriptor: JSON, with a format name and a version."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from dnnl_runtime.errors import InvalidArguments, check

FORMAT = "dnnl_runtime.MemoryDesc"
VERSION = 1


class Fields(NamedTuple):
    dims: Sequence[int]
    dtype: str
    padded_dims: Sequence[int]
    strides: Sequence[int] | None
    inner_blocks: Sequence[Sequence[int]]
    offset0: int
    tag: str | None


def dump(chain: Sequence[Fields]) -> bytes:
    """`chain` is the descriptor, then the parents that it was cut from."""
    return json.dumps({"format": FORMAT, "version": VERSION, "chain": [link._asdict() for link in chain]}).encode()


def load(blob: bytes) -> list[Fields]:
    try:
        document = json.loads(blob)
        name, version = document["format"], document["version"]
        chain = [Fields(**link) for link in document["chain"]] if version == VERSION else []
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InvalidArguments(f"the blob is not a serialized MemoryDesc: {error!r}") from None
    check(name == FORMAT, f"the blob holds {name!r}, not a MemoryDesc")
    check(version == VERSION, f"the blob has format version {version!r}; this release reads version {VERSION}")
    check(chain, "the blob holds no descriptor")
    return chain
