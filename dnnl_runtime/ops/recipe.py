"""Running one primitive on arrays.

Everything that does not depend on the data is cached as a recipe, an `ArrayCall`. The key is the call's signature: the
shapes, strides and types of the arrays, and the other arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dnnl_runtime import api, post
from dnnl_runtime.api import Engine, EngineLike, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive import bind_trusted
from dnnl_runtime.api.primitive_desc import plan_of
from dnnl_runtime.device import Argument, HostStorage, Launch, batch
from dnnl_runtime.dispatch import dispatch_state
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import MemoryDesc, describe_array
from dnnl_runtime.ops.operands import Array, Chain
from dnnl_runtime.problems import post_op_argument

CACHED_RECIPES = 256
_IMMUTABLE = (int, str, float, Engine, type, np.dtype)

Describe: TypeAlias = Callable[..., PrimitiveDesc]
Signature: TypeAlias = tuple[tuple[str, tuple[int, ...], tuple[int, ...], np.dtype[Any]], ...]


def run(
    describe: Describe,
    engine: EngineLike,
    arrays: Mapping[str, Array],
    *,
    chain: Chain = (),
    like: str | None = None,
    **keywords: Any,
) -> Array:
    """Run the primitive `describe(engine, **the descriptors of the arrays, **keywords)`, and return its dst.

    An array is reordered if the primitive needs another layout. The result has the memory order of the array that
    `like` names, or else the order that the primitive chose.
    """
    return run_all(describe, engine, arrays, chain, like, keywords)[0]


def run_all(
    describe: Describe,
    engine: EngineLike,
    arrays: Mapping[str, Array],
    chain: Chain,
    like: str | None,
    keywords: Mapping[str, Any],
) -> list[Array]:
    """Like `run`, but return every output, with dst first."""
    signature = tuple([(name, array.shape, array.strides, array.dtype) for name, array in arrays.items()])
    settings = tuple([(name, _frozen(name, value)) for name, value in keywords.items()])
    return _recipe(describe, _frozen("engine", engine), signature, chain, like, settings, dispatch_state())(arrays)


class _Input(NamedTuple):
    """How an input array is passed to the primitive: shared or copied, and then reordered if necessary."""

    desc: MemoryDesc
    is_shared: bool
    reorder: Primitive | None = None

    def load(self, array: Array, engine: Engine) -> Argument:
        if self.is_shared and array.flags.aligned:
            return Argument(HostStorage.spanning(array, self.desc.span * array.itemsize), self.desc)
        memory = Memory(self.desc, engine)
        memory.write(array)
        return Argument(memory.storage, self.desc)


class ArrayCall:
    """A primitive with the reorders around it. It keeps no data, so threads may share it."""

    def __init__(self, pd: PrimitiveDesc, inputs: Mapping[str, _Input], result: MemoryDesc) -> None:
        self._engine, self._stream, self._result = pd.engine, _stream(pd.engine), result
        self._primitive, self._is_empty = Primitive(pd), plan_of(pd).problem.is_empty
        self._inputs = {
            name: given._replace(reorder=self._reorder(name, given.desc, pd.arguments[name]))
            for name, given in inputs.items()
        }
        self._last_reorder = self._reorder("the result", pd.arguments[pd.outputs[0]], result)

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        pd = self._primitive.pd
        if self._is_empty:
            return [np.empty(pd.arguments[name].dims, pd.arguments[name].dtype.numpy) for name in pd.outputs]
        launches: list[Launch] = []
        args = {}
        for name, given in self._inputs.items():
            arg = given.load(arrays[name], self._engine)
            args[name] = arg if given.reorder is None else self._add(launches, given.reorder, {"src": arg})[0]
        outputs = self._add(launches, self._primitive, args)
        if self._last_reorder is not None:
            outputs[:1] = self._add(launches, self._last_reorder, {"src": outputs[0]})
        self._stream.queue.submit(launches if len(launches) == 1 else batch(launches), ()).wait()
        return [Memory.from_storage(desc, self._engine, storage).numpy() for storage, desc in outputs]

    def _add(self, launches: list[Launch], primitive: Primitive, args: dict[str, Argument]) -> list[Argument]:
        """Bind a primitive to new outputs. Nothing needs checking: the descriptors were made from this signature."""
        pd = primitive.pd
        for name in pd.outputs:
            args[name] = Argument(self._engine.device.allocate(pd.arguments[name].nbytes), pd.arguments[name])
        if nbytes := pd.scratchpad_size:
            args["scratchpad"] = Argument(self._stream.queue.scratchpad(nbytes), _scratchpad_desc(nbytes))
        launches.append(bind_trusted(primitive, args))
        return [args[name] for name in pd.outputs]

    def _reorder(self, name: str, given: MemoryDesc, wanted: MemoryDesc) -> Primitive | None:
        if given.dims != wanted.dims:
            raise InvalidArguments(f"{name} has shape {given.dims}, expected {wanted.dims}")
        if given == wanted or not given.size:
            return None
        # A strict implementation order applies to the requested primitive, not to the reorders around it.
        return Primitive(api.reorder(self._engine, given, wanted, strict=False))


@functools.lru_cache(maxsize=CACHED_RECIPES)
def _recipe(
    describe: Describe,
    engine: EngineLike,
    signature: Signature,
    chain: Chain,
    like: str | None,
    settings: tuple[tuple[str, Any], ...],
    _state: Hashable,
) -> ArrayCall:
    engine = Engine.of(engine)
    inputs = {name: _input(engine, name, shape, strides, dtype) for name, shape, strides, dtype in signature}
    keywords: dict[str, Any] = {name: given.desc for name, given in inputs.items()}
    post_ops = [
        post.binary(op, keywords.pop(post_op_argument(position))) if isinstance(op, str) else op
        for position, op in enumerate(chain)
    ]
    pd = describe(engine, **keywords, **dict(settings), post_ops=post_ops)
    dst = pd.arguments[pd.outputs[0]]
    order = inputs[like].desc if like else "abx" if dst.inner_blocks else dst
    return ArrayCall(pd, inputs, MemoryDesc(dst.dims, dst.dtype, "any").resolve(order))


def _input(engine: Engine, name: str, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> _Input:
    try:
        row_major = MemoryDesc(shape, dtype)
    except InvalidArguments as error:
        raise InvalidArguments(f"{name}: {error}") from None
    try:
        desc = describe_array(shape, strides, dtype)
    except InvalidArguments:  # Negative or overlapping strides and 4-bit types need a copy.
        return _Input(row_major, is_shared=False)
    if engine.is_host and desc.size:
        return _Input(desc, is_shared=True)
    return _Input(MemoryDesc(shape, dtype, "any").resolve(desc), is_shared=False)


@functools.cache
def _stream(engine: Engine) -> Stream:
    """Return the one stream of an engine, so that all recipes share each thread's scratchpad."""
    return Stream(engine)


@functools.lru_cache(maxsize=CACHED_RECIPES)
def _scratchpad_desc(nbytes: int) -> MemoryDesc:
    return MemoryDesc((nbytes,), "u8")


def _frozen(name: str, value: Any) -> Any:
    """Return an immutable copy of an argument, for use in a cache key."""
    if value is None or isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, list | tuple):
        return tuple([_frozen(name, item) for item in value])
    if hasattr(value, "tolist"):
        return _frozen(name, value.tolist())
    raise InvalidArguments(f"{name} is {value!r}, expected a number, a name or a sequence of numbers")
