"""Logical tensors: the edges of a graph, whose types, dims and layouts may be partly unknown."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.graph.sizes.layouts import Dims as Dims
from dnnl_runtime.graph.sizes.layouts import Layout, dense
from dnnl_runtime.graph.sizes.symbols import fixed, is_symbolic, same
from dnnl_runtime.layout import MAX_RANK, RUNTIME_DIM, DataType, DataTypeLike, MemoryDesc, integer, integers
from dnnl_runtime.locks import new_lock

UNKNOWN_DIM = RUNTIME_DIM
LAYOUT_TYPES = ("undef", "any", "strided", "opaque")
PROPERTY_TYPES = ("variable", "constant", "host_scalar")

_desc = functools.lru_cache(maxsize=1024)(MemoryDesc)


@dataclass(frozen=True, init=False, repr=False)
class LogicalTensor:
    """A tensor's id, data type, dims and layout. All but the id may be left to inference.

    Logical tensors with the same id describe the same tensor. `dims=None` means an unknown rank, and a dim of None or
    `UNKNOWN_DIM` is unknown. With dims, `layout_type` defaults to "strided", which is row-major unless `strides` are
    given. The layout type "any" lets a partition choose the layout of an output.
    """

    id: int
    dtype: DataType | None
    dims: Dims | None
    layout_type: str
    property_type: str
    strides: Dims | None
    layout_id: int | None

    def __init__(
        self,
        id: int,
        dtype: DataTypeLike | None = None,
        dims: Sequence[int | None] | None = None,
        layout_type: str | None = None,
        property_type: str = "variable",
        *,
        strides: Sequence[int] | None = None,
        layout_id: int | None = None,
    ) -> None:
        usual_layout = "opaque" if layout_id is not None else "undef" if dims is None else "strided"
        vars(self).update(
            id=integer("a logical tensor's id", id),
            dtype=None if dtype is None else DataType.of(dtype),
            dims=None if dims is None else _valid_dims(dims),
            layout_type=choose("layout_type", layout_type or usual_layout, LAYOUT_TYPES),
            property_type=choose("property_type", property_type, PROPERTY_TYPES),
            strides=None if strides is None else integers("strides", strides),
            layout_id=None if layout_id is None else integer("layout_id", layout_id),
        )
        self._check_layout()
        if self.layout_type == "strided" and self.has_shape and not is_symbolic(*self.shape):
            vars(self).update(strides=_desc(self.shape, strides=self.strides).strides)

    def _check_layout(self) -> None:
        has_layout = f"tensor {self.id} has the layout_type {self.layout_type!r}"
        if self.strides is not None:
            check(self.layout_type == "strided", f"{has_layout}, which takes no strides")
            check(self.has_shape, f"tensor {self.id} has strides, which need all of its dims")
        if self.layout_id is None:
            check(self.layout_type != "opaque", f"{has_layout}, which needs the layout_id from a compiled partition")
        else:
            check(self.layout_type == "opaque", f"{has_layout}, which takes no layout_id")
            desc = _opaque_layouts[self.layout_id].desc
            fits = (self.dims, self.dtype) == (desc.dims, desc.dtype)
            check(fits, f"{self} has the layout_id {self.layout_id}, which was issued for {desc.dims} {desc.dtype}")

    @staticmethod
    def from_desc(id: int, desc: MemoryDesc, backend: str) -> LogicalTensor:
        """Describe a tensor that a backend lays out as `desc`.

        A blocked layout becomes opaque, and any other strided.
        """
        if not desc.inner_blocks:
            return LogicalTensor(id, desc.dtype, desc.dims, strides=desc.strides)
        return LogicalTensor(id, desc.dtype, desc.dims, layout_id=_opaque_layouts.issue(backend, desc))

    @property
    def is_constant(self) -> bool:
        return self.property_type == "constant"

    @property
    def has_shape(self) -> bool:
        """Whether the rank and all dims are known."""
        return self.dims is not None and UNKNOWN_DIM not in self.dims

    @property
    def shape(self) -> Dims:
        """The dims. Raises `InvalidArguments` unless all are known."""
        if self.dims is None or UNKNOWN_DIM in self.dims:
            raise InvalidArguments(f"{self} needs all of its dims here")
        return self.dims

    @property
    def pattern(self) -> tuple[int | None, ...]:
        """The dims, with None for an unknown one. The rank must be known."""
        if self.dims is None:
            raise InvalidArguments(f"{self} needs its rank here")
        return tuple(None if dim == UNKNOWN_DIM else dim for dim in self.dims)

    @property
    def layout_owner(self) -> str | None:
        """The name of the backend that issued the opaque layout, or None. No other backend can read that layout."""
        return None if self.layout_id is None else _opaque_layouts[self.layout_id].backend

    @property
    def desc(self) -> MemoryDesc:
        """The `MemoryDesc` for primitives. The type and all dims must be known; an undefined layout is row-major."""
        if self.layout_id is not None:
            return _opaque_layouts[self.layout_id].desc
        dtype, tag = known_dtype(self), "any" if self.layout_type == "any" else None
        return _desc(fixed(self.shape), dtype, tag, strides=self.strides)

    @property
    def layout(self) -> Layout:
        """Like `desc`, but for use during compilation, where dims may be symbols."""
        return dense(self.shape, self.dtype) if self.dtype and is_symbolic(*self.shape) else self.desc

    @property
    def nbytes(self) -> int:
        """The size in bytes of a buffer for this tensor."""
        check(self.layout_type != "any", f"{self} has no layout yet; see CompiledPartition.query_logical_tensor()")
        return self.desc.nbytes

    def replace(self, **changes: Any) -> LogicalTensor:
        """Return a copy with some fields changed. New dims or a new layout type drop the strides and the layout id."""
        kept = same(changes.get("dims", self.dims), self.dims) and "layout_type" not in changes
        layout: dict[str, Any] = {} if kept else {"strides": None, "layout_id": None}
        return LogicalTensor(**(vars(self) | layout | changes))

    def admits(self, dims: Dims | None) -> bool:
        """Whether the dims agree with this tensor's wherever both are known."""
        if dims is None or self.dims is None:
            return True
        pairs = zip(self.dims, dims, strict=False)
        return len(dims) == len(self.dims) and all(UNKNOWN_DIM in (a, b) or a == b for a, b in pairs)

    def merge(self, other: LogicalTensor) -> LogicalTensor:
        """Combine two descriptions of the same tensor. Raises `InvalidArguments` if they conflict."""
        if other == self:
            return self
        facts = [(self.dtype, other.dtype), (self.strides, other.strides), (self.layout_id, other.layout_id)]
        agree = self.admits(other.dims) and all(a == b or None in (a, b) for a, b in facts)
        check(agree and self.is_constant == other.is_constant, f"one id is described as {self!r} and as {other!r}")
        dims = self.dims if other.dims is None else other.dims
        if self.dims and other.dims:
            dims = tuple(b if a == UNKNOWN_DIM else a for a, b in zip(self.dims, other.dims, strict=True))
        laid_out = max(self, other, key=lambda each: (LAYOUT_TYPES.index(each.layout_type), each.has_shape))
        return laid_out.replace(dtype=self.dtype or other.dtype, dims=dims)

    def __str__(self) -> str:
        extents = ("?" if dim == UNKNOWN_DIM else str(dim) for dim in self.dims or ())
        shape = "unknown rank" if self.dims is None else "x".join(extents) or "scalar"
        return f"tensor {self.id} ({shape} {self.dtype or 'of unknown type'})"

    def __repr__(self) -> str:
        dims = None if self.dims is None else self.pattern
        fields = ", ".join(map(repr, (self.id, self.dtype, dims, self.layout_type, self.property_type)))
        layout = {"strides": self.strides, "layout_id": self.layout_id}
        return f"LogicalTensor({fields}{''.join(f', {k}={v}' for k, v in layout.items() if v is not None)})"


def row_major_tensor(id: int, dtype: DataType, dims: Dims, property_type: str = "variable") -> LogicalTensor:
    """Make a row-major tensor quickly, without the constructor's checks. All dims must be known."""
    tensor, strides = LogicalTensor.__new__(LogicalTensor), None if is_symbolic(*dims) else _desc(dims).strides
    layout = {"layout_type": "strided", "strides": strides, "layout_id": None}
    vars(tensor).update(layout, id=id, dtype=dtype, dims=dims, property_type=property_type)
    return tensor


def known_dtype(tensor: LogicalTensor) -> DataType:
    if tensor.dtype is None:
        raise InvalidArguments(f"{tensor} needs a dtype here")
    return tensor.dtype


def logical_tensors(what: str, values: Any) -> tuple[LogicalTensor, ...]:
    check(isinstance(values, Iterable), f"{what} are {values!r}, expected a list of LogicalTensors")
    tensors = tuple(values)
    for tensor in tensors:
        check(isinstance(tensor, LogicalTensor), f"{what} hold a {type(tensor).__name__}, expected LogicalTensors")
    return tensors


def extents_of(what: str, values: Any) -> Dims:
    """Convert a sequence to a tuple of integers, leaving any symbols as they are."""
    if isinstance(values, tuple | list) and is_symbolic(*values):
        return tuple(each if is_symbolic(each) else integer(what, each) for each in values)
    return integers(what, values)


def _valid_dims(dims: Sequence[int | None]) -> Dims:
    check(isinstance(dims, Iterable), f"dims is {dims!r}, expected a sequence of integers")
    extents = extents_of("dims", [UNKNOWN_DIM if dim is None else dim for dim in dims])
    check(len(extents) <= MAX_RANK, f"dims have {len(extents)} axes, the limit is {MAX_RANK}")
    valid = all(dim >= 0 or dim == UNKNOWN_DIM for dim in extents)
    check(valid, f"dims {dims} must not be negative; an unknown dim is None")
    check(all(is_symbolic(dim) or dim < 2**63 for dim in extents), f"dims {dims} overflow 64 bits")
    return extents


class _OpaqueLayout(NamedTuple):
    backend: str
    desc: MemoryDesc


class _OpaqueLayouts:
    """The layout ids issued in this process. Equal layouts of one backend share an id."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._ids: dict[_OpaqueLayout, int] = {}
        self._layouts: dict[int, _OpaqueLayout] = {}

    def issue(self, backend: str, desc: MemoryDesc) -> int:
        layout = _OpaqueLayout(backend, desc)
        with self._lock:
            layout_id = self._ids.setdefault(layout, len(self._ids) + 1)
            self._layouts[layout_id] = layout
        return layout_id

    def __getitem__(self, layout_id: int) -> _OpaqueLayout:
        check(layout_id in self._layouts, f"layout_id is {layout_id}, which no partition of this process has issued")
        return self._layouts[layout_id]


_opaque_layouts = _OpaqueLayouts()
