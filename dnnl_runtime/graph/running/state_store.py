"""The storage behind a `State`: where its tensors are, and how a call replaces them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Engine
from dnnl_runtime.device import Storage
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.running.pairing import StateForm, StatePair, families_of
from dnnl_runtime.graph.running.state_memory import StateBlock
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import fits, is_open
from dnnl_runtime.layout import MemoryDesc

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.state_ports import StatePorts
    from dnnl_runtime.graph.running.callers import Caller

T = TypeVar("T")


class WrongAxes(Exception):
    """Raised when a call shows that tensors grow along other axes than the model's declarations suggested."""

    def __init__(self, pairs: tuple[StatePair, ...]) -> None:
        self.pairs = pairs


class _Placement(NamedTuple):
    """The storages for the state ports of one compilation. It stays valid as long as the tensors fit in them."""

    ports: StatePorts
    storages: list[Storage]
    rooms: list[int]
    """For each family, the smallest capacity of its blocks, in elements."""
    targets: dict[int, StateBlock]
    """The new blocks of the tensors that are not written in place."""
    blocks: dict[int, StateBlock]
    """The blocks before the call."""
    recurrent: str
    """The name of a fixed-size tensor that the call computes from its old value, or "" if there is none."""

    def serves(self, ports: StatePorts, dims: Sequence[Dims], blocks: dict[int, StateBlock]) -> bool:
        is_same = ports is self.ports and blocks == self.blocks
        return is_same and not any(map(int.__gt__, map(math.prod, dims), self.rooms))


class StateStore:
    """The implementation of a `State`. Tensors are identified by the index of their pair."""

    def __init__(self, engine: Engine, pairs: tuple[StatePair, ...]) -> None:
        self.engine, self.form = engine, StateForm(pairs, families_of(pairs, [None] * len(pairs)))
        self.dims: tuple[Dims | None, ...] = (None,) * len(self.form.leaders)
        """The dims of each family, or None for tensors that have no value yet."""
        self._blocks: dict[int, StateBlock] = {}
        self._spares: dict[int, StateBlock] = {}
        self._is_row_major = False
        """Whether the tensors are row-major, as a model of several stages needs, rather than token-major."""
        self._placements: list[_Placement] = []
        """Up to two placements, since tensors that are not updated in place alternate between two blocks."""
        self._recurrent = ""
        self._batch: int | None = None
        """The first dim of the first call's first input."""

    # Calls

    @property
    def is_complete(self) -> bool:
        return None not in self.dims

    @property
    def leaders_dims(self) -> dict[str, Dims]:
        return dict(zip(self.form.patterns, cast("tuple[Dims, ...]", self.dims), strict=True))

    def started(self, inputs: Mapping[str, Any]) -> StateStore:
        """Return a copy in which the tensors without a value are zeros. A cache starts with no tokens."""
        shapes = {name: np.shape(each) for name, each in inputs.items()} if isinstance(inputs, Mapping) else {}

        def extent(dim: int | str | None, source: tuple[str, int] | None) -> int:
            given = shapes.get(source[0], ())[source[1] :] if source else ()
            return cast(int, dim) if not is_open(dim) else given[0] if given else 0

        store, unset = self.copy(), [(n, pair) for n, pair in enumerate(self.form.pairs) if n not in self._blocks]
        store.set({n: np.zeros([*map(extent, pair.pattern, pair.sources)], pair.dtype.numpy) for n, pair in unset})
        store._batch = next((dims[0] for dims in shapes.values() if dims), None)
        return store

    def with_pairs(self, pairs: tuple[StatePair, ...]) -> StateStore:
        store = StateStore(self.engine, pairs)
        store.set({number: self.array(number) for number in self._blocks})
        store._batch = self._batch
        return store

    def run(self, caller: Caller, call: Callable[[], T]) -> T:
        """Place the tensors at the ports of an already resized caller, and keep the results if the call succeeds."""
        ports, dims = cast("StatePorts", caller.state_ports), caller.state_dims
        placement = next((each for each in self._placements if each.serves(ports, dims, self._blocks)), None)
        if placement is None:
            self._check_axes([dims[family] for family in ports.families])
            # Blocks that are outgrown must be freed one by one, so no placement may keep them.
            self._placements = [each for each in self._placements[:1] if each.serves(ports, dims, each.blocks)]
            self._placements.insert(0, placement := self._placed(ports, dims))
        caller.place_state(placement.storages)
        try:
            results = call()
        except BaseException:
            self._placements, self._spares = [], {}
            for number in ports.in_place:
                self._mark_written(number, dims[ports.families[number]])
            raise
        for number, block in placement.targets.items():
            self._mark_written(number, self._dims_of(number))
            self._spares[number], self._blocks[number] = self._blocks[number], block
        self._recurrent = self._recurrent or placement.recurrent
        if ports.families != self.form.families:
            self.form = StateForm(self.form.pairs, ports.families)
        self.dims = dims
        return results

    def memories(self) -> dict[str, api.Memory]:
        """Return the tensors row-major, by input name, for a model of several stages. They must not be written."""
        self._arrange(is_row_major=True)
        return {pair.input: self._memory(number) for number, pair in enumerate(self.form.pairs)}

    def adopt(self, memories: Mapping[str, api.Memory]) -> None:
        """Take over the row-major results of a model of several stages, given by output name."""
        blocks, dims, recurrent = dict(self._blocks), self._all_dims(), self._recurrent
        for number, pair in enumerate(self.form.pairs):
            desc = memories[pair.output].desc
            # An empty placeholder leaves the old value in place.
            if desc.dims[:1] != (0,) or not all(self._dims_of(number)):
                pair.check_result(desc.dims, desc.dtype)
                blocks[number], dims[number] = StateBlock(memories[pair.output].storage, desc.nbytes), desc.dims
                recurrent = pair.input if pair.token_axis is None and all(self._dims_of(number)) else recurrent
        self._check_axes(cast("list[Dims]", dims))
        self._replace(blocks, dims)
        self._recurrent = recurrent

    def _check_axes(self, dims: Sequence[Dims]) -> None:
        pairs = tuple(pair.corrected(self._dims_of(n), dims[n]) for n, pair in enumerate(self.form.pairs))
        if pairs != self.form.pairs:
            raise WrongAxes(pairs)

    def _placed(self, ports: StatePorts, dims: Sequence[Dims]) -> _Placement:
        self._arrange(is_row_major=False)
        targets, rooms = {}, [2**63] * len(dims)
        for number in ports.written:
            family, width = ports.families[number], self.form.pairs[number].dtype.nbytes(1)
            block = self._blocks[number] if number in ports.in_place else self._spares.pop(number, None)
            if not block or block.storage.nbytes < width * math.prod(dims[family]):
                block = self._new_block(number, dims[family])
            if number in ports.in_place:
                if block is not self._blocks[number]:
                    block.copy_from(self._blocks[number], self._nbytes(number), self.engine)
                block.clear_from(self._nbytes(number))
                self._blocks[number] = block
                self._spares.pop(number, None)
            else:
                targets[number] = block
            rooms[family] = min(rooms[family], block.storage.nbytes // width)
        blocks = [
            *map(self._blocks.__getitem__, ports.read),
            *map({**self._blocks, **targets}.__getitem__, ports.written),
        ]
        updated = (self.form.pairs[n] for n in ports.written if n in ports.read or n in ports.in_place)
        recurrent = next((pair.input for pair in updated if pair.token_axis is None), "")
        return _Placement(ports, [block.storage for block in blocks], rooms, targets, dict(self._blocks), recurrent)

    # The methods behind `State`

    @property
    def length(self) -> int:
        pairs = zip(self.form.leaders, self.dims, strict=True)
        return max((dims[p.token_axis] for p, dims in pairs if dims and p.token_axis is not None), default=0)

    def trim(self, length: int) -> None:
        growing = {n: pair.token_axis for n, pair in enumerate(self.form.pairs) if pair.token_axis is not None}
        check(growing, "no tensor of the state grows with the tokens, so there is nothing to trim")
        check(0 <= length <= self.length, f"length is {length}, but the state holds {self.length} tokens")
        is_possible = length == self.length or not self._recurrent
        check(is_possible, f"{self._recurrent!r} depends on all tokens so far, and cannot be trimmed; keep a copy()")
        growing = {number: axis for number, axis in growing.items() if number in self._blocks}
        lengths = sorted({self._dims_of(number)[axis] for number, axis in growing.items()})
        check(len(lengths) < 2, f"the tensors hold {lengths} tokens, so some have dropped their first ones")
        blocks, dims = dict(self._blocks), self._all_dims()
        for number, axis in growing.items():
            if self._is_row_major:
                blocks[number], dims[number] = self._taken(number, axis, np.arange(length))
            else:
                self._mark_written(number, old := self._dims_of(number))
                dims[number] = (*old[:axis], length, *old[axis + 1 :])
        self._replace(blocks, dims, self.form.families)

    def reorder(self, rows: NDArray[np.int64]) -> None:
        check(self.is_complete, "the state has no batch to reorder before its first call")
        axes = list(map(self._batch_axis, range(len(self.form.pairs))))
        for number, axis in enumerate(axes):
            count, (_, name, _, pattern, *_) = self._dims_of(number)[axis], self.form.pairs[number]
            check(
                rows.min() >= 0 and rows.max() < count, f"rows is {rows.tolist()}, but the batch has {count} sequences"
            )
            check(
                is_open(pattern[axis]) or len(rows) == count, f"there are {len(rows)} rows, but {name!r} takes {count}"
            )
        blocks, dims = zip(*(self._taken(number, axis, rows) for number, axis in enumerate(axes)), strict=True)
        self._spares = {} if self._is_row_major else self._retired()
        self._replace(dict(enumerate(blocks)), dims, self.form.families)
        self._batch = len(rows)

    def copy(self) -> StateStore:
        store = StateStore(self.engine, self.form.pairs)
        store.form, store.dims, store._is_row_major = self.form, self.dims, self._is_row_major
        store._batch, store._recurrent = self._batch, self._recurrent
        for number, block in self._blocks.items():
            store._blocks[number] = self._new_block(number, self._dims_of(number))
            store._blocks[number].copy_from(block, self._nbytes(number), self.engine)
        return store

    def array(self, number: int) -> NDArray[Any]:
        check(number in self._blocks, f"{self.form.pairs[number].input!r} has no value before the first call")
        return np.array(self._memory(number).numpy().transpose(np.argsort(self._order(number))), order="C")

    def set(self, arrays: Mapping[int, NDArray[Any]]) -> None:
        blocks, dims = dict(self._blocks), self._all_dims()
        for number, array in arrays.items():
            _, name, dtype, pattern, *_ = self.form.pairs[number]
            if array.dtype != dtype.numpy or not fits(array.shape, pattern):
                expected = f"expected {pattern} and {dtype.numpy}"
                raise InvalidArguments(f"input {name!r} has shape {array.shape} and type {array.dtype}, {expected}")
            blocks[number], dims[number] = self._new_block(number, array.shape), array.shape
            stored = np.ascontiguousarray(array.transpose(self._order(number)))
            blocks[number].storage.write(0, stored.reshape(-1).view(np.uint8))
        self._replace(blocks, dims)

    # Single tensors

    def _dims_of(self, number: int) -> Dims:
        return cast(Dims, self.dims[self.form.families[number]])

    def _all_dims(self) -> list[Dims | None]:
        return [self.dims[family] for family in self.form.families]

    def _nbytes(self, number: int) -> int:
        return self.form.pairs[number].dtype.nbytes(math.prod(self._dims_of(number)))

    def _order(self, number: int) -> Dims:
        order = self.form.pairs[number].order
        return tuple(sorted(order)) if self._is_row_major else order

    def _memory(self, number: int) -> api.Memory:
        """Return a tensor as a `Memory` whose axes are in storage order."""
        desc = MemoryDesc([self._dims_of(number)[axis] for axis in self._order(number)], self.form.pairs[number].dtype)
        return api.Memory.from_storage(desc, self.engine, self._blocks[number].storage)

    def _new_block(self, number: int, dims: Dims) -> StateBlock:
        pair = self.form.pairs[number]
        nbytes = pair.dtype.nbytes(math.prod(dims))
        per_token = nbytes // dims[pair.token_axis] if nbytes and pair.token_axis is not None else 0
        return StateBlock.with_room(self.engine, nbytes, per_token)

    def _mark_written(self, number: int, dims: Dims) -> None:
        block = self._blocks[number]
        block.dirty = max(block.dirty, self.form.pairs[number].dtype.nbytes(math.prod(dims)))

    def _retired(self) -> dict[int, StateBlock]:
        for number in self._blocks:
            self._mark_written(number, self._dims_of(number))
        return self._blocks

    def _batch_axis(self, number: int) -> int:
        """Find a tensor's batch axis by its source, or else by its size. In a 4-D cache, axis 0 wins a tie."""
        pair, dims = self.form.pairs[number], self._dims_of(number)
        axes = [axis for axis, source in enumerate(pair.sources) if source and source[1] == 0]
        axes = axes or [axis for axis, dim in enumerate(pair.pattern) if dim == self._batch]
        axes = axes[:1] if len(dims) == 4 and axes[:1] == [0] else axes
        check(len(axes) == 1, f"it is unclear which axis of {pair.input!r} is the batch; set state[name] yourself")
        return axes[0]

    def _taken(self, number: int, axis: int, indices: NDArray[np.int64]) -> tuple[StateBlock, Dims]:
        old, stored, place = self._dims_of(number), self._memory(number).desc, self._order(number).index(axis)
        dims, inner = (*old[:axis], len(indices), *old[axis + 1 :]), math.prod(stored.dims[place + 1 :])
        block = self._spares.pop(number, None)
        if not block or block.storage.nbytes < stored.dtype.nbytes(math.prod(dims)):
            block = self._new_block(number, dims)
        seen = math.prod(stored.dims[:place]), old[axis], stored.dtype.nbytes(inner)
        block.take_from(self._blocks[number], seen, indices, self.engine)
        return block, dims

    def _arrange(self, *, is_row_major: bool) -> None:
        if is_row_major != self._is_row_major:
            other = StateStore(self.engine, self.form.pairs)
            other._is_row_major = is_row_major
            other.set({number: self.array(number) for number in self._blocks})
            self._blocks, self._spares, self._placements, self._is_row_major = other._blocks, {}, [], is_row_major

    def _replace(
        self, blocks: dict[int, StateBlock], dims: Sequence[Dims | None], families: tuple[int, ...] | None = None
    ) -> None:
        families = families or families_of(self.form.pairs, list(dims))
        self.form = self.form if families == self.form.families else StateForm(self.form.pairs, families)
        self.dims, self._blocks, self._placements = tuple(dict(zip(families, dims, strict=True)).values()), blocks, []
