"""The memory descriptor: where each element of a tensor lives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Self

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.layout import serialization
from dnnl_runtime.layout.dtypes import DataType, DataTypeLike
from dnnl_runtime.layout.numbers import integer, integers
from dnnl_runtime.layout.reshape import reshape_layout
from dnnl_runtime.layout.strides import RUNTIME_DIM, block_sizes, check_no_overlap, dense_strides, pad_to_blocks
from dnnl_runtime.layout.tags import MAX_BLOCKS, Block, Tag
from dnnl_runtime.locks import cached_property

__all__ = ["MAX_RANK", "RUNTIME_DIM", "FormatKind", "MemoryDesc", "SubAxis"]

MAX_RANK = 12
_LIMIT = 2**63
_SURELY_SMALL = 2**40


class FormatKind(StrEnum):
    any = "any"
    blocked = "blocked"
    sparse = "sparse"

    def __repr__(self) -> str:
        return repr(self.value)


class SubAxis(NamedTuple):
    """One digit of a logical index: it adds `index[axis] // step % extent * stride` to the offset.

    For example, `aBcd8b` splits the channel index into two: the block (step 8) and the place in the block (step 1).
    """

    axis: int
    step: int
    extent: int
    stride: int


class MemoryDesc:
    """Dims, element type and layout of a tensor. Immutable, hashable and picklable.

    The layout is a tag (`"aBcd8b"`, `"nhwc"`, or `"any"` to let a primitive choose), or `strides` with optional
    `inner_blocks` of (size, axis) pairs. With neither it is row-major. Strides and offsets count elements.
    """

    dims: tuple[int, ...]
    dtype: DataType
    padded_dims: tuple[int, ...]
    inner_blocks: tuple[Block, ...]
    offset0: int
    parent: MemoryDesc | None
    """The descriptor that this submemory was cut from, or None. Equality ignores it."""
    _strides: tuple[int, ...] | None
    _tag: Tag | None
    _layout: tuple[object, ...]
    _hash: int

    def __init__(
        self,
        dims: Sequence[int],
        dtype: DataTypeLike = "f32",
        tag: str | Tag | None = None,
        *,
        strides: Sequence[int] | None = None,
        inner_blocks: Iterable[tuple[int, int]] = (),
        offset0: int = 0,
    ) -> None:
        dims, dtype, offset0 = _valid_dims(dims), DataType.of(dtype), integer("offset0", offset0)
        blocks = _valid_blocks(inner_blocks, len(dims))
        check(tag is None or (strides is None and not blocks), "give either a tag or strides and inner_blocks")
        if isinstance(tag, str) and tag.strip().lower() == "any":
            check(not offset0, "a descriptor with the tag 'any' has no offset0")
            self._fill(dims, dtype, dims, None, (), 0, None, None)
        elif strides is None:
            layout = Tag(tuple(range(len(dims))), blocks) if tag is None else tag
            layout = Tag.parse(str(layout) if isinstance(layout, Tag) else layout, len(dims))
            padded = pad_to_blocks(dims, layout.blocks)
            self._fill(dims, dtype, padded, dense_strides(padded, layout), layout.blocks, offset0, None, layout)
        else:
            strides, padded = integers("strides", strides), pad_to_blocks(dims, blocks)
            check_no_overlap(padded, strides, blocks, interleaved=False)
            self._fill(dims, dtype, padded, strides, blocks, offset0, None, None)

    @classmethod
    def of_slice(cls, dims: Sequence[int], dtype: DataTypeLike, strides: Sequence[int]) -> Self:
        """Like the constructor with `strides=`, but allow a row stride below the row's size times its element stride.

        Slices need this. If `a` is 4x5, then `a[:, ::2]` has dims (4, 3) and strides (5, 2).
        """
        dims, strides = _valid_dims(dims), integers("strides", strides)
        check_no_overlap(dims, strides, (), interleaved=True)
        return cls.__new__(cls)._fill(dims, DataType.of(dtype), dims, strides, (), 0, None, None)

    def _fill(
        self,
        dims: tuple[int, ...],
        dtype: DataType,
        padded_dims: tuple[int, ...],
        strides: tuple[int, ...] | None,
        inner_blocks: tuple[Block, ...],
        offset0: int,
        parent: MemoryDesc | None,
        tag: Tag | None,
    ) -> Self:
        # The stride of an axis of size 1 is never used, so equality ignores it.
        moving = strides and tuple(0 if d == 1 else s for d, s in zip(padded_dims, strides, strict=True))
        layout = (dims, dtype, padded_dims, moving, inner_blocks)
        vars(self).update(dims=dims, dtype=dtype, padded_dims=padded_dims, inner_blocks=inner_blocks, offset0=offset0)
        vars(self).update(parent=parent, _strides=strides, _tag=tag, _layout=layout, _hash=hash((layout, offset0)))
        self._check_size()
        return self

    def _check_size(self) -> None:
        check(self.offset0 >= 0, f"offset0 is {self.offset0}, expected 0 or more")
        strides = self._strides or ()
        volume = math.prod(d for d in self.padded_dims if d > 0)
        reach = max((e * s for e, s in zip(self.outer_dims, strides, strict=False) if e > 0), default=0)
        if self.dtype.nbytes(max(volume, reach) + self.offset0) >= _LIMIT:
            raise InvalidArguments(f"the size of dims {self.dims} overflows 64 bits")
        if self.dtype.bits == 4 and any(
            s > 1 and s % 2 and e != 1 for e, s in zip(self.outer_dims, strides, strict=False)
        ):
            raise InvalidArguments(f"strides {strides} split a byte: those above 1 must be even for {self.dtype}")

    def _derive(self, **changes: Any) -> MemoryDesc:
        fields: dict[str, Any] = {
            "dims": self.dims,
            "dtype": self.dtype,
            "padded_dims": self.padded_dims,
            "strides": self._strides,
            "inner_blocks": self.inner_blocks,
            "offset0": self.offset0,
            "parent": self.parent,
            "tag": None,
        }
        return MemoryDesc.__new__(MemoryDesc)._fill(**(fields | changes))

    # Queries

    @property
    def ndims(self) -> int:
        return len(self.dims)

    @property
    def format_kind(self) -> FormatKind:
        return FormatKind.any if self._strides is None else FormatKind.blocked

    @property
    def is_any(self) -> bool:
        return self._strides is None

    @cached_property
    def is_runtime(self) -> bool:
        """Whether a dim or a stride is known only at execution."""
        return RUNTIME_DIM in self.dims or RUNTIME_DIM in (self._strides or ())

    @property
    def is_padded(self) -> bool:
        return self.padded_dims != self.dims

    @property
    def is_dense(self) -> bool:
        """Whether the padded tensor has no gaps and no broadcast axes. False if a stride is a runtime value."""
        return not self.is_any and RUNTIME_DIM not in self.strides and self._dense_tag() is not None

    @property
    def strides(self) -> tuple[int, ...]:
        """The stride of each axis, in elements. On a blocked axis it is the distance between blocks."""
        if self._strides is None:
            raise InvalidArguments(f"{self} has no layout yet: ask the primitive descriptor what 'any' became")
        return self._strides

    @property
    def block_dims(self) -> tuple[int, ...]:
        """The total block size of each axis, which is 1 if the axis is not blocked."""
        return block_sizes(self.ndims, self.inner_blocks)

    @cached_property
    def outer_dims(self) -> tuple[int, ...]:
        """The number of blocks along each axis, or of elements if the axis is not blocked."""
        if not self.inner_blocks:
            return self.padded_dims
        return tuple(d if d < 0 else -(-d // b) for d, b in zip(self.padded_dims, self.block_dims, strict=True))

    @cached_property
    def sub_axes(self) -> tuple[SubAxis, ...]:
        """The layout as a plain strided one, with a `SubAxis` for each axis and then one for each inner block."""
        steps, stride, inner = [1] * self.ndims, 1, []
        for size, axis in reversed(self.inner_blocks):
            inner.append(SubAxis(axis, steps[axis], size, stride))
            steps[axis] *= size
            stride *= size
        outer = map(SubAxis, range(self.ndims), steps, self.outer_dims, self.strides)
        return (*outer, *reversed(inner))

    @cached_property
    def size(self) -> int:
        """The number of logical elements."""
        return RUNTIME_DIM if RUNTIME_DIM in self.dims else math.prod(self.dims)

    @cached_property
    def nbytes(self) -> int:
        """The bytes that a buffer needs, including padding and trailing gaps but not `offset0`."""
        if self.is_runtime:
            return RUNTIME_DIM
        if self.is_any or 0 in self.dims:
            return 0
        reaches = [extent * stride for extent, stride in zip(self.outer_dims, self.strides, strict=True) if extent > 1]
        return self.dtype.nbytes(max(*reaches, math.prod(self.block_dims), self.span))

    @cached_property
    def span(self) -> int:
        """The number of elements from the tensor's first to its last, including padding and the gaps between."""
        self._require_static("span")
        if 0 in self.dims:
            return 0
        last = [0] * self.ndims
        for axis, step, extent, stride in self.sub_axes:
            last[axis] += min(extent - 1, (self.padded_dims[axis] - 1) // step) * stride
        return sum(last) + 1

    @cached_property
    def tag(self) -> str | None:
        """The format tag, such as "aBcd8b", or None if the layout has gaps or broadcast axes."""
        if self.is_any:
            return "any"
        tag = self._dense_tag()
        return None if tag is None else str(tag)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes in memory order, outermost first. Broadcast axes count as outermost."""
        if self._tag is not None:
            return self._tag.order
        strides, outer = self.strides, self.outer_dims
        return tuple(sorted(range(self.ndims), key=lambda a: (strides[a] > 0, -strides[a], outer[a] in (0, 1))))

    def _dense_tag(self) -> Tag | None:
        if self._tag is not None:
            return self._tag
        for order in (tuple(range(self.ndims)), self.order):
            tag = Tag(order, self.inner_blocks)
            # Compare as u8, since a dense layout of 4-bit elements may not exist.
            if MemoryDesc(self.dims, "u8", tag)._layout[2:] == self._layout[2:]:
                return tag
        return None

    def offset(self, index: Sequence[int]) -> int:
        """Return an element's offset from the start of the buffer, in elements. `index` may be in the padding."""
        self._require_static("offset")
        index = integers("index", index)
        inside = len(index) == self.ndims and all(0 <= i < d for i, d in zip(index, self.padded_dims, strict=True))
        check(inside, f"index {index} is outside the padded dims {self.padded_dims}")
        return self.offset0 + sum(index[axis] // step % extent * stride for axis, step, extent, stride in self.sub_axes)

    def same_layout(self, other: MemoryDesc) -> bool:
        """Whether the two descriptors are equal apart from `offset0`."""
        return self._layout == other._layout

    # Algebra

    def submemory(self, dims: Sequence[int], offsets: Sequence[int]) -> MemoryDesc:
        """Describe the sub-tensor of size `dims` that starts at `offsets`, within this descriptor's buffer."""
        dims, offsets = _valid_dims(dims), integers("offsets", offsets)
        if self.is_any or self.is_runtime or RUNTIME_DIM in dims:
            raise Unimplemented(f"a submemory needs a known layout and known dims, not {self} and {dims}")
        check(len(dims) == len(offsets) == self.ndims, f"dims {dims} and offsets {offsets} need {self.ndims} axes each")
        box = list(zip(dims, offsets, self.dims, strict=True))
        check(all(0 <= at <= end - n for n, at, end in box), f"dims {dims} at {offsets} reach outside {self.dims}")
        padded, offset0 = [], self.offset0
        for axis, ((extent, at, end), block) in enumerate(zip(box, self.block_dims, strict=True)):
            if at % block or not (at + extent == end or extent % block == 0 or extent < block):
                raise Unimplemented(f"{extent} elements at {at} cut through the blocks of {block} on axis {axis}")
            padded.append(self.padded_dims[axis] - at if at + extent == end else extent)
            offset0 += at // block * self.strides[axis]
        return self._derive(dims=dims, padded_dims=tuple(padded), offset0=offset0, parent=self)

    def reshape(self, dims: Sequence[int]) -> MemoryDesc:
        """Describe the same buffer with other dims. Raises `InvalidArguments` if data would have to move."""
        dims = _valid_dims(dims)
        if self.is_runtime or RUNTIME_DIM in dims:
            raise InvalidArguments(f"cannot reshape with runtime dims: {self} to {dims}")
        check(math.prod(dims) == self.size, f"cannot reshape {self.dims} to {dims}: the volumes differ")
        if self.is_any:
            return MemoryDesc(dims, self.dtype, "any")
        padded, strides, blocks = reshape_layout(self.dims, self.padded_dims, self.strides, self.inner_blocks, dims)
        return self._derive(dims=dims, padded_dims=padded, strides=strides, inner_blocks=blocks)

    def permute_axes(self, permutation: Sequence[int]) -> MemoryDesc:
        """Move axis i to `permutation[i]`, the inverse of NumPy's `transpose`; no data moves."""
        to = integers("permutation", permutation)
        check(sorted(to) == list(range(self.ndims)), f"permutation {to} must name each of {self.ndims} axes once")
        if self.is_runtime:
            raise InvalidArguments(f"cannot permute {self}: it has runtime dims")
        sources = [to.index(axis) for axis in range(self.ndims)]
        blocks = tuple(Block(size, to[axis]) for size, axis in self.inner_blocks)
        return self._derive(
            dims=tuple(self.dims[axis] for axis in sources),
            padded_dims=tuple(self.padded_dims[axis] for axis in sources),
            strides=self._strides and tuple(self._strides[axis] for axis in sources),
            inner_blocks=blocks,
            tag=self._tag and Tag(tuple(to[axis] for axis in self._tag.order), blocks),
        )

    def insert_axes(self, position: int, count: int = 1) -> MemoryDesc:
        """Put `count` axes of extent 1 before the axis at `position`."""
        if not 0 <= position <= self.ndims:
            raise InvalidArguments(f"position {position} is outside the {self.ndims} axes of {self}")

        def widen(values: tuple[int, ...]) -> tuple[int, ...]:
            return values[:position] + (1,) * count + values[position:]

        return self._derive(
            dims=_valid_dims(widen(self.dims)),
            padded_dims=widen(self.padded_dims),
            strides=None if self._strides is None else widen(self._strides),
            inner_blocks=tuple(Block(size, axis + count * (axis >= position)) for size, axis in self.inner_blocks),
        )

    def at_offset(self, offset0: int) -> MemoryDesc:
        """Return the same layout with another `offset0`, and without a parent."""
        if offset0 == self.offset0 and self.parent is None:
            return self
        if not 0 <= offset0 < _SURELY_SMALL:
            return self._derive(offset0=offset0, parent=None, tag=self._tag)
        moved = MemoryDesc.__new__(MemoryDesc)  # Binding calls this for every argument, so skip validation.
        vars(moved).update(vars(self), offset0=offset0, parent=None, _hash=hash((self._layout, offset0)))
        return moved

    def filled_in(self, dims: tuple[int, ...], padded_dims: tuple[int, ...], strides: tuple[int, ...]) -> MemoryDesc:
        """Return this descriptor with its runtime dims and strides replaced by those of one execution."""
        return self._derive(dims=dims, padded_dims=padded_dims, strides=strides, parent=None)

    def resolve(self, layout: str | Tag | MemoryDesc) -> MemoryDesc:
        """Replace the layout `any` by a tag, or by the axis order and blocks of another descriptor.

        A descriptor that already has a layout is returned unchanged.
        """
        if not self.is_any:
            return self
        if isinstance(layout, MemoryDesc):
            layout = layout._dense_tag() or Tag(layout.order, layout.inner_blocks)
        return MemoryDesc(self.dims, self.dtype, layout)

    def dense(self, dtype: DataTypeLike | None = None) -> MemoryDesc:
        """Return a descriptor with the same dims, axis order and blocks but no gaps or offset, optionally retyped."""
        if self.is_runtime and not self.is_any:
            return MemoryDesc(self.dims, dtype or self.dtype, self._tag)
        unplaced = MemoryDesc(self.dims, dtype or self.dtype, "any")
        return unplaced if self.is_any else unplaced.resolve(self)

    def retyped(self, dtype: DataTypeLike) -> MemoryDesc:
        """Return a descriptor with another data type and the same strides, counted in elements."""
        return self._derive(dtype=DataType.of(dtype), parent=None, tag=self._tag)

    def _require_static(self, query: str) -> None:
        if self.is_any or self.is_runtime:
            raise InvalidArguments(f"{query} needs a known layout and known dims, not {self}")

    # As a value

    def serialize(self) -> bytes:
        """Return portable, versioned bytes from which `deserialize` restores the descriptor."""
        chain: list[serialization.Fields] = []
        desc: MemoryDesc | None = self
        while desc is not None:
            tag = "any" if desc.is_any else None if desc._tag is None else str(desc._tag)
            layout = (desc.padded_dims, desc._strides, desc.inner_blocks, desc.offset0, tag)
            chain.append(serialization.Fields(desc.dims, desc.dtype, *layout))
            desc = desc.parent
        return serialization.dump(chain)

    @staticmethod
    def deserialize(blob: bytes) -> MemoryDesc:
        *parents, own = reversed(serialization.load(blob))
        parent = None
        for fields in parents:
            parent = _restore(fields, parent)
        return _restore(own, parent)

    def __reduce__(self) -> tuple[Callable[[bytes], MemoryDesc], tuple[bytes]]:
        return MemoryDesc.deserialize, (self.serialize(),)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a MemoryDesc is immutable")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a MemoryDesc is immutable")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._layout == other._layout and self.offset0 == other.offset0

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        dims = "x".join("?" if d == RUNTIME_DIM else str(d) for d in self.dims) or "scalar"
        layout = f"strides {self._strides}{_blocks_text(self.inner_blocks)}" if self.tag is None else self.tag
        return f"{dims} {self.dtype} {layout}{f' at {self.offset0}' if self.offset0 else ''}".rstrip()

    def __repr__(self) -> str:
        layout = f"strides={self._strides}" if self.tag is None else repr(self.tag)
        if self.tag is None and self.inner_blocks:
            layout += f", inner_blocks={tuple(map(tuple, self.inner_blocks))}"
        return f"MemoryDesc({self.dims}, {self.dtype!r}, {layout}{f', offset0={self.offset0}' if self.offset0 else ''})"


def _valid_dims(dims: Sequence[int]) -> tuple[int, ...]:
    dims = integers("dims", dims)
    if len(dims) > MAX_RANK:
        raise InvalidArguments(f"dims have {len(dims)} axes, the limit is {MAX_RANK}")
    if any(d < 0 and d != RUNTIME_DIM for d in dims):
        raise InvalidArguments(f"dims {dims} must not be negative")
    return dims


def _valid_blocks(pairs: Iterable[Sequence[int]], rank: int) -> tuple[Block, ...]:
    check(isinstance(pairs, Iterable), f"inner_blocks is {pairs!r}, expected (size, axis) pairs")
    blocks = [integers("an inner block", pair) for pair in pairs]
    check(len(blocks) <= MAX_BLOCKS, f"there are {len(blocks)} inner blocks, the limit is {MAX_BLOCKS}")
    for block in blocks:
        valid = len(block) == 2 and block[0] > 0 and 0 <= block[1] < rank
        check(valid, f"inner block {block} must be (size, axis), with a positive size and an axis below {rank}")
    return tuple(Block(*block) for block in blocks)


def _blocks_text(blocks: tuple[Block, ...]) -> str:
    return f" blocks {Tag((), blocks)}" if blocks else ""


def _restore(fields: serialization.Fields, parent: MemoryDesc | None) -> MemoryDesc:
    """Rebuild a descriptor from stored fields, and validate them as the constructor would."""
    if fields.tag is not None:
        desc = MemoryDesc(fields.dims, fields.dtype, fields.tag, offset0=fields.offset0)
        return desc._derive(parent=parent, tag=desc._tag)
    dims, padded = _valid_dims(fields.dims), _valid_dims(fields.padded_dims)
    strides, blocks = integers("strides", fields.strides), _valid_blocks(fields.inner_blocks, len(dims))
    bounds = zip(dims, padded, pad_to_blocks(dims, blocks), strict=False)
    fits = len(padded) == len(dims) and all(low <= p <= high for low, p, high in bounds)
    check(fits, f"padded dims {padded} do not fit dims {dims}")
    check_no_overlap(padded, strides, blocks, interleaved=True)
    offset0, dtype = integer("offset0", fields.offset0), DataType.of(fields.dtype)
    return MemoryDesc.__new__(MemoryDesc)._fill(dims, dtype, padded, strides, blocks, offset0, parent, None)
