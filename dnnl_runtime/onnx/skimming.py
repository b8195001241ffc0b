"""Reads a model file without its large tensors, which become external data. Protobuf would copy them three times."""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from onnx import GraphProto, ModelProto, TensorProto

from dnnl_runtime.onnx.files import OWN_FILE

_LEAST_BYTES = 1 << 14
_MOST_FIELDS = 1 << 20
_WAY_TO_DATA = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER)
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class _Field(NamedTuple):
    key: int
    start: int
    payload: int
    stop: int


def skimmed(data: mmap) -> bytes:
    """Return the model with its large initializers as references. A malformed file is left for protobuf to refuse."""
    try:
        return _without_data(data, 0, len(data), _WAY_TO_DATA)
    except (IndexError, KeyError, ValueError):
        return data[:]


def _without_data(data: mmap, start: int, stop: int, way: tuple[int, ...]) -> bytes:
    parts, copied = [], start
    for field in _fields(data, start, stop):
        if field.key == way[0] << 3 | _SIZED and field.stop - field.payload >= _LEAST_BYTES:
            parts.append(data[copied : field.start])
            copied = field.stop
            if way[1:]:
                inner = _without_data(data, field.payload, field.stop, way[1:])
                parts += [_encoded(field.key), _encoded(len(inner)), inner]
            else:  # Protobuf merges messages that are concatenated.
                place = {"location": OWN_FILE, "offset": field.payload, "length": field.stop - field.payload}
                entries = [{"key": key, "value": str(value)} for key, value in place.items()]
                tail = TensorProto(data_location=TensorProto.EXTERNAL, external_data=entries)
                return b"".join([*parts, data[copied:stop], tail.SerializeToString()])
    return b"".join([*parts, data[copied:stop]])


def _fields(data: mmap, at: int, stop: int) -> Iterator[_Field]:
    for _ in range(_MOST_FIELDS):
        if at == stop:
            return
        key, payload = _decoded(data, at)
        if key & 7 == _SIZED:
            length, payload = _decoded(data, payload)
        else:
            length = _decoded(data, payload)[1] - payload if key & 7 == _VARINT else _FIXED_BYTES[key & 7]
        if payload + length > stop:
            break
        yield _Field(key, at, payload, at := payload + length)
    raise ValueError


def _decoded(data: mmap, at: int) -> tuple[int, int]:
    """Decode a varint, and return it with the offset of the next byte."""
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
