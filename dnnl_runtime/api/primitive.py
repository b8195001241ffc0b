"""Primitives: compiled descriptors, ready to execute."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dnnl_runtime.api.binding import (
    check_outputs,
    fills_in,
    flatten,
    match_arguments,
    match_memory,
    overlap,
)
from dnnl_runtime.api.memory import MemoryBase
from dnnl_runtime.api.primitive_desc import PrimitiveDesc, foreign_engines, plan_of, problem_of
from dnnl_runtime.api.sparse_checks import sparse_checks
from dnnl_runtime.api.stream import Event, Stream, check_stream
from dnnl_runtime.api.transfer import TransferLaunch, is_plain_copy
from dnnl_runtime.device import Argument, Arguments, Kernel, Launch, Storage
from dnnl_runtime.dispatch import primitive_cache, verbose
from dnnl_runtime.errors import InvalidArguments, check, check_names
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Feature


class _Binding(NamedTuple):
    key: tuple[object, ...]
    launches: Sequence[Launch]
    watchers: list[weakref.ref[MemoryBase]]


class Primitive:
    """The kernel of a primitive descriptor, compiled or found in a cache. Immutable; threads may share it."""

    def __init__(self, pd: PrimitiveDesc, *, cache_blob: bytes | None = None) -> None:
        check(isinstance(pd, PrimitiveDesc), f"expected the result of a descriptor function, got a {type(pd).__name__}")
        self._pd, self._problem = pd, plan_of(pd).problem
        self._foreign = dict(foreign_engines(pd))
        self._recent: dict[str, _Binding] = {}
        self._kernel: Kernel | None = None
        if not self._problem.is_empty and not (self._foreign and is_plain_copy(self._problem)):
            plan = plan_of(pd)
            build = plan.build if cache_blob is None else lambda: plan.restore(cache_blob)
            key = (pd.engine, pd.impl, plan)
            with verbose.creating(key, problem_of(pd), self._problem, pd.engine.device, pd.impl):
                self._kernel = primitive_cache.get(key, build)

    @property
    def pd(self) -> PrimitiveDesc:
        return self._pd

    def execute(self, stream: Stream, *, wait_for: Iterable[Event] = (), **arguments: Any) -> Event:
        """Run the primitive on a stream, after the events in `wait_for`, and return the event of this execution.

        Pass the memories by name, as in `execute(stream, src=x, dst=y)`. `post_ops` maps a post-op's position to its
        operand. `scales` and `zero_points` map a tensor's name to its values. `dropout` has the keys "probability",
        "seed", "offset" and "mask". Scales, zero points and the inputs of dropout may also be plain numbers, which are
        copied.
        """
        check_stream(stream, self._pd.engine)
        scratchpad: MemoryBase | Storage | None
        if self._problem.attrs.scratchpad == "user":
            scratchpad = arguments.pop("scratchpad", None)
            check(
                scratchpad is not None or not self._pd.scratchpad_size,
                "missing argument scratchpad; see pd.scratchpad_desc",
            )
        else:
            scratchpad = stream.queue.scratchpad(nbytes) if (nbytes := self._pd.scratchpad_size) else None
        given = flatten(self._problem, arguments)
        key = (id(scratchpad), *given, *map(_identity, given.values()))
        binding = self._recent.get("binding")
        if binding is None or binding.key != key:
            # Loops pass the same memories again, so keep the binding until one of them is freed.
            recent, memories = (
                self._recent,
                [each for each in (*given.values(), scratchpad) if isinstance(each, MemoryBase)],
            )
            watchers = [weakref.ref(memory, lambda _: recent.clear()) for memory in memories]
            binding = recent["binding"] = _Binding(key, self._bind(given, scratchpad), watchers)
        return stream.submit(binding.launches, wait_for)

    def bind(self, arguments: Mapping[str, Any], scratchpad: MemoryBase | None = None) -> list[Launch]:
        """Check the arguments once, and return launches that `Stream.submit` can run many times.

        The names are those of `pd.arguments`. `scratchpad` is a u8 memory of at least `pd.scratchpad_size` bytes. If it
        is omitted, the launches get their own.
        """
        check(isinstance(arguments, Mapping), f"arguments is a {type(arguments).__name__}, expected memories by name")
        if scratchpad is None and self._pd.scratchpad_size:
            scratchpad = MemoryBase(self._pd.scratchpad_desc, self._pd.engine)
        return self._bind(flatten(self._problem, arguments), scratchpad)

    def cache_blob(self) -> bytes:
        """Return the compiled binary. `Primitive(pd, cache_blob=...)` restores the primitive without compiling."""
        return b"" if self._kernel is None else self._kernel.cache_blob()

    def _bind(self, given: Mapping[str, Any], scratchpad: MemoryBase | Storage | None) -> list[Launch]:
        args = match_arguments(self._pd, given)
        checks = list(sparse_checks(self._problem, args, self._pd.engine))
        if not any(args[name].desc.size for name in self._pd.outputs):
            return checks
        check_outputs(self._problem, args)
        if self._pd.scratchpad_size:
            room = self._room(scratchpad)
            if room.storage.readonly or any(overlap(room, arg) for arg in args.values()):
                raise InvalidArguments("the scratchpad is read-only, or overlaps an argument")
            args["scratchpad"] = room
        return [*checks, bind_trusted(self, args)]

    def _room(self, scratchpad: MemoryBase | Storage | None) -> Argument:
        """Return the scratchpad as an argument. It may be larger than needed, so that primitives can share one."""
        desc = self._pd.scratchpad_desc
        if isinstance(scratchpad, Storage):
            return Argument(scratchpad, desc)
        if isinstance(scratchpad, MemoryBase) and scratchpad.desc.ndims == 1 and scratchpad.desc.size > desc.size:
            scratchpad = scratchpad.view(desc.dims, (0,))
        return match_memory("scratchpad", desc, scratchpad, self._pd.engine)

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self._pd,)

    def __repr__(self) -> str:
        return f"Primitive({self._pd!r})"


def kernel_of(primitive: Primitive) -> Kernel | None:
    """Return the kernel, or None if there is nothing to compute or an argument is on another engine."""
    return None if primitive._foreign else primitive._kernel


def bind_trusted(primitive: Primitive, args: Arguments) -> Launch:
    """Bind without checks. The caller must have made `args` from the primitive's descriptor, with a non-empty dst."""
    pd = primitive.pd
    if kernel := kernel_of(primitive):
        launch = kernel.bind(args)
    else:
        launch = TransferLaunch(primitive._problem, primitive._kernel, args, pd.engine, primitive._foreign)
    if "profile_exec" in verbose.events:
        return verbose.executing(launch, problem_of(pd), args, pd.engine.device, pd.impl)
    return launch


def check_layouts(pd: PrimitiveDesc, descs: Mapping[str, MemoryDesc]) -> None:
    """Check the arguments' names and descriptors as binding would, before any memory exists."""
    problem = plan_of(pd).problem
    check_names(pd.kind, pd.arguments, descs)
    for name, expected in pd.arguments.items():
        if not (descs[name].same_layout(expected) or fills_in(descs[name], expected)):
            raise InvalidArguments(f"{name} is {descs[name]}, but the primitive was made for {expected}")
    if Feature.RUNTIME_DIMS in problem.features:
        problem.with_descs({name: desc for name, desc in descs.items() if name not in problem.attribute_values})


def _identity(value: object) -> object:
    """Return an argument's key for reusing the last binding. An array may have changed, so its key never matches."""
    return (
        id(value) if isinstance(value, MemoryBase) else (repr(value),) if isinstance(value, int | float) else object()
    )
