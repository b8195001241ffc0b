"""Primitives: compiled descriptors, ready to execute."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dnnl_runtime.api.binding import check_names, check_outputs, match_memory, overlap
from dnnl_runtime.api.memory import Memory
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.api.stream import Event, Stream, check_stream
from dnnl_runtime.api.transfer import TransferLaunch, is_plain_copy
from dnnl_runtime.device import Argument, Arguments, Kernel, Launch, Storage
from dnnl_runtime.dispatch import primitive_cache
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Feature, post_op_argument


class _Binding(NamedTuple):
    key: tuple[object, ...]
    launches: Sequence[Launch]
    watchers: list[weakref.ref[Memory]]


class Primitive:
    """The kernel of a primitive descriptor, compiled or found in a cache. Immutable; threads may share it."""

    def __init__(self, pd: PrimitiveDesc, *, cache_blob: bytes | None = None) -> None:
        check(isinstance(pd, PrimitiveDesc), f"expected the result of a descriptor function, got a {type(pd).__name__}")
        self._pd, self._problem = pd, pd._plan.problem
        self._foreign = dict(pd._foreign)
        self._recent: dict[str, _Binding] = {}
        self._kernel: Kernel | None = None
        is_empty = not any(self._problem.arguments[name].size for name in pd.outputs)
        if not is_empty and not (self._foreign and is_plain_copy(self._problem)):
            plan = pd._plan
            build = plan.build if cache_blob is None else lambda: plan.restore(cache_blob)
            self._kernel = primitive_cache.get((pd.engine, pd.impl, plan), build)

    @property
    def pd(self) -> PrimitiveDesc:
        return self._pd

    def execute(
        self,
        stream: Stream,
        *,
        post_ops: Mapping[int, Memory] | None = None,
        wait_for: Iterable[Event] = (),
        **memories: Memory | None,
    ) -> Event:
        """Run on a stream, after the events of `wait_for`. `post_ops` maps a post-op's position to its operand."""
        check_stream(stream, self._pd.engine)
        if post_ops is not None:
            check(isinstance(post_ops, Mapping), "post_ops must map each binary post-op's position to a Memory")
            memories.update((post_op_argument(position), memory) for position, memory in post_ops.items())
        nbytes = self._pd.scratchpad_size
        scratchpad = stream.queue.scratchpad(nbytes) if nbytes else None
        key = (id(scratchpad), *memories, *map(id, memories.values()))
        binding = self._recent.get("binding")
        if binding is None or binding.key != key:
            given = {name: memory for name, memory in memories.items() if memory is not None}
            launches = self._bind(given, None if scratchpad is None else self._whole(scratchpad))
            # Loops pass the same memories again, so the binding stays until one of them dies.
            recent = self._recent
            watchers = [weakref.ref(memory, lambda _: recent.clear()) for memory in given.values()]
            binding = recent["binding"] = _Binding(key, launches, watchers)
        return stream.submit(binding.launches, wait_for)

    def bind(self, memories: Mapping[str, Memory], scratchpad: Memory | None = None) -> list[Launch]:
        """Check the arguments once, for `Stream.submit` to run many times. Names are those of `pd.arguments`.

        `scratchpad` holds `pd.scratchpad_size` bytes as u8; without one, the launches get their own.
        """
        nbytes = self._pd.scratchpad_size
        if not nbytes:
            return self._bind(memories, None)
        desc = MemoryDesc((nbytes,), "u8")
        memory = Memory(desc, self._pd.engine) if scratchpad is None else scratchpad
        return self._bind(memories, match_memory("scratchpad", desc, memory, self._pd.engine))

    def cache_blob(self) -> bytes:
        """The compiled binary, from which `Primitive(pd, cache_blob=)` is rebuilt without compiling."""
        return b"" if self._kernel is None else self._kernel.cache_blob()

    def _bind(self, memories: Mapping[str, Memory], scratchpad: Argument | None) -> list[Launch]:
        pd, problem = self._pd, self._problem
        check_names(pd.kind, pd.arguments, memories)
        args = {
            name: match_memory(name, desc, memories[name], self._foreign.get(name, pd.engine))
            for name, desc in pd.arguments.items()
        }
        if Feature.RUNTIME_DIMS in problem.features:
            problem.with_descs({name: arg.desc for name, arg in args.items()})  # Validates the actual dims.
        if not any(args[name].desc.size for name in pd.outputs):
            return []
        check_outputs(problem, args)
        if scratchpad is not None:
            if scratchpad.storage.readonly or any(overlap(scratchpad, arg) for arg in args.values()):
                raise InvalidArguments("the scratchpad is read-only, or overlaps an argument")
            args["scratchpad"] = scratchpad
        return [self._bind_unchecked(args)]

    def _bind_unchecked(self, args: Arguments) -> Launch:
        """For callers in the core that made the arguments themselves, from this descriptor, with a non-empty dst."""
        if self._foreign or self._kernel is None:
            return TransferLaunch(self._problem, self._kernel, args, self._pd.engine, self._foreign)
        return self._kernel.bind(args)

    def _whole(self, storage: Storage) -> Argument:
        return Argument(storage, MemoryDesc((self._pd.scratchpad_size,), "u8"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self._pd,)

    def __repr__(self) -> str:
        return f"Primitive({self._pd!r})"
