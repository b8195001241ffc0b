"""Shape rules that several families share. A runtime dim agrees with anything until execution."""

from __future__ import annotations

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc

Dims = tuple[int, ...]


def agree(a: int, b: int) -> bool:
    return a == b or RUNTIME_DIM in (a, b)


def check_dims(name: str, desc: MemoryDesc, expected: Dims) -> None:
    if desc.ndims != len(expected) or not all(map(agree, desc.dims, expected)):
        raise InvalidArguments(f"{name} has dims {desc.dims}, expected {expected}")


def check_broadcasts(name: str, desc: MemoryDesc, target: Dims, of: str = "dst") -> None:
    if desc.ndims != len(target) or not all(d == 1 or agree(d, t) for d, t in zip(desc.dims, target, strict=True)):
        raise InvalidArguments(f"{name} has dims {desc.dims}; each must be 1 or that of {of}, {target}, at equal rank")


def check_axis(axis: int, name: str, dims: Dims) -> None:
    if not 0 <= axis < len(dims):
        raise InvalidArguments(f"axis is {axis}, but {name} has {len(dims)} axes")


def check_has_layout(name: str, desc: MemoryDesc) -> None:
    if desc.is_any:
        raise InvalidArguments(f"{name} has the tag 'any', but this primitive needs its layout")


def broadcast(what: str, a: Dims, b: Dims) -> Dims:
    if len(a) != len(b) or not all(1 in (x, y) or agree(x, y) for x, y in zip(a, b, strict=True)):
        raise InvalidArguments(f"{what} {a} and {b} do not broadcast: ranks must be equal, and dims equal or 1")
    return tuple(y if x == 1 or (x == RUNTIME_DIM and y != 1) else x for x, y in zip(a, b, strict=True))
