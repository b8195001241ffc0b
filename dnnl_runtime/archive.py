"""The container of a saved model: blobs that are memory-mapped in place, and a JSON header that describes them.

A file is the magic and the format's version, the blobs at multiples of 64 bytes with zeros between them, the header,
and a trailer with the header's length and checksum. The header lists each blob's offset, length and checksum.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.files import contents, release
from dnnl_runtime.layout import DataType

Bytes: TypeAlias = NDArray[np.uint8]
Json: TypeAlias = Any

FORMAT_VERSION = 1
_MAGIC = b"\x89DNNL\r\n\x1a"
_HEAD = struct.Struct("<8sQ")
_TRAILER = struct.Struct("<Q32s8s")
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 18
_PART_BYTES = 1 << 23
_WORDS_PER_BLOCK = 512
_FACTORS = np.frombuffer(hashlib.shake_128(_MAGIC).digest(8 * _WORDS_PER_BLOCK), "<u8") | np.uint64(1)


class _Blob(NamedTuple):
    offset: int
    nbytes: int
    checksum: int
    is_hot: bool


class ArchiveWriter:
    """Writes an archive without seeking, so the file may be a pipe. Arrays must not change before `finish`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._end = file, file.write(_HEAD.pack(_MAGIC, FORMAT_VERSION))
        self._blobs: list[_Blob] = []
        self._written: dict[tuple[int, int], list[tuple[int, Bytes]]] = defaultdict(list)

    def add(self, content: bytes | Bytes, *, is_hot: bool = False) -> int:
        """Add a blob and return its number. Equal contents share one. A hot blob is one that every call reads."""
        data = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
        try:
            return self._added(data, is_hot)
        finally:
            release(data)

    def _added(self, data: Bytes, is_hot: bool) -> int:
        checksum = _checksum(data, is_hot)
        alike = self._written[data.size, checksum]
        for number, other in alike:
            if _are_equal(data, other):
                return number
        self._end += self._file.write(bytes(-self._end % _ALIGNMENT))
        alike.append((len(self._blobs), data))
        self._blobs.append(_Blob(self._end, data.size, checksum, is_hot))
        self._end += sum(self._file.write(part.data) for part in _parts(data, is_hot))
        return len(self._blobs) - 1

    def add_array(self, array: NDArray[Any]) -> Json:
        """Add an array, and return the description that `Archive.array` takes. Broadcast axes are stored once."""
        distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        data = np.ascontiguousarray(distinct).reshape(-1).view(np.uint8)
        return [self.add(data), DataType.of(array.dtype), distinct.shape, array.shape]

    def add_json(self, value: Json) -> int:
        return self.add(json.dumps(value).encode())

    def finish(self, header: Mapping[str, Json]) -> None:
        text = json.dumps({**header, "blobs": self._blobs}).encode()
        self._file.write(text + _TRAILER.pack(len(text), hashlib.sha256(text).digest(), _MAGIC))


class Archive:
    """An archive opened for reading, with all checksums verified. It stays mapped while any blob is in use."""

    def __init__(self, file: BinaryIO) -> None:
        status = os.fstat(file.fileno())
        check(stat.S_ISREG(status.st_mode), "it is not a file")
        head = file.read(_HEAD.size)
        check(head and _MAGIC.startswith(head[: len(_MAGIC)]), "it is not a saved model")
        check(status.st_size >= _HEAD.size + _TRAILER.size, "it is cut short")
        version = _HEAD.unpack(head)[1]
        formats = f"it has format {version}, and this release reads format {FORMAT_VERSION}"
        check(version == FORMAT_VERSION, f"{formats}; upgrade dnnl-runtime, or else the file is damaged")
        self._map = contents(file)
        self._data = np.frombuffer(self._map, np.uint8)
        self._data.flags.writeable = False
        length, digest, magic = _TRAILER.unpack(self._map[-_TRAILER.size :])
        check(magic == _MAGIC, "it is cut short, or its end is damaged")
        start = self._data.size - _TRAILER.size - length
        text = self._map[max(start, 0) : -_TRAILER.size]
        check(hashlib.sha256(text).digest() == digest, "it is damaged: the checksum of its header does not match")
        self.header: Mapping[str, Json] = json.loads(text)
        self._blobs = [_Blob(*each) for each in self.header["blobs"]]
        self._verify(start)

    def blob(self, number: int) -> Bytes:
        """Return a read-only view of a blob."""
        offset, nbytes, _, _ = self._blobs[number]
        return self._data[offset : offset + nbytes]

    def array(self, described: Json) -> NDArray[Any]:
        number, dtype, distinct, dims = described
        array = self.blob(number).view(DataType.of(dtype).numpy).reshape(distinct)
        return array if distinct == dims else np.broadcast_to(array, dims)

    def json(self, number: int) -> Json:
        return json.loads(self.blob(number).tobytes())

    def _verify(self, header_start: int) -> None:
        end = _HEAD.size
        for number, (offset, nbytes, checksum, is_hot) in enumerate(self._blobs):
            is_whole = offset + nbytes <= header_start and not any(self._map[end:offset])
            if not is_whole or _checksum(self.blob(number), is_hot) != checksum:
                raise InvalidArguments(f"it is damaged between bytes {end:,} and {offset + nbytes:,}")
            end = offset + nbytes
            if not is_hot:
                release(self.blob(number))
        check(end == header_start, "it is damaged: bytes have been added or lost")


def _are_equal(a: Bytes, b: Bytes) -> bool:
    """Compare a piece at a time, since a comparison needs a temporary as large as its operands."""
    pieces = (slice(start, start + _PIECE_BYTES) for start in range(0, a.size, _PIECE_BYTES))
    return a.ctypes.data == b.ctypes.data or all(np.array_equal(a[piece], b[piece]) for piece in pieces)


def _parts(data: Bytes, is_hot: bool) -> Iterator[Bytes]:
    """Yield a blob in parts, and unless it is hot release each after use, since it may be a fifth of the model."""
    for start in range(0, data.size, _PART_BYTES):
        yield (part := data[start : start + _PART_BYTES])
        if not is_hot:
            release(part)


def _checksum(data: Bytes, is_hot: bool) -> int:
    """Return a CRC of each block's weighted sum and of the tail. A CRC of all bytes would double the load time."""
    whole, checksum = data.size - data.size % (8 * _WORDS_PER_BLOCK), 0
    for part in _parts(data[:whole], is_hot):
        sums = np.einsum("ij,j", part.view("<u8").reshape(-1, _WORDS_PER_BLOCK), _FACTORS)
        checksum = zlib.crc32(sums.astype("<u8").tobytes(), checksum)
    return zlib.crc32(data[whole:].data, checksum)
