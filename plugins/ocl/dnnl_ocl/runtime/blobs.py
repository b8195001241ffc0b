"""The format of cache blobs. Drivers do not validate binaries, so a blob is checked before the driver sees it.

A blob holds a magic string, a version, the blob's id, a SHA-256 of the body, and the body. The body holds each binary,
preceded by its length.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable

from dnnl_runtime import InvalidArguments

_MAGIC, _VERSION = b"dnnl-ocl", 1
_HEAD = struct.Struct("<8sI32s32s")
_LENGTH = struct.Struct("<Q")


def pack(blob_id: bytes, binaries: Iterable[bytes]) -> bytes:
    body = b"".join(_LENGTH.pack(len(binary)) + binary for binary in binaries)
    return _HEAD.pack(_MAGIC, _VERSION, blob_id, hashlib.sha256(body).digest()) + body


def unpack(blob_id: bytes, blob: object) -> list[bytes]:
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise InvalidArguments(f"cache_blob is a {type(blob).__name__}, expected the bytes of Primitive.cache_blob()")
    data = bytes(blob)
    if len(data) < _HEAD.size or not data.startswith(_MAGIC):
        raise InvalidArguments("cache_blob is not a cache blob of the OpenCL plugin")
    (_, version, made_for, checksum), body = _HEAD.unpack_from(data), data[_HEAD.size :]
    if version != _VERSION:
        raise InvalidArguments(f"cache_blob has format {version}, and this release reads format {_VERSION}")
    if checksum != hashlib.sha256(body).digest():
        raise InvalidArguments("cache_blob is damaged: its checksum does not match")
    if made_for != blob_id:
        raise InvalidArguments("cache_blob is for another primitive, device, driver or release; see pd.cache_blob_id")
    binaries = []
    while body:
        end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
        binaries.append(body[_LENGTH.size : end])
        body = body[end:]
    return binaries
