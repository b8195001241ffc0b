"""Runs the one-time work on a partition's constants, such as packing weights."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from dnnl_runtime.api import Memory, Stream
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.device import Argument
from dnnl_runtime.dispatch.background import counted
from dnnl_runtime.graph.backends.constants import Constants
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.lowered import LoweredPartition, needed_for
from dnnl_runtime.graph.program.slabs import Slabs
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import concrete
from dnnl_runtime.graph.sizes.symbols import Sizes

_LARGE_SHARE = 64


def prepared(lowered: LoweredPartition, constants: Constants) -> dict[PlannedBuffer, Memory]:
    """Return the constants that executions read, reusing any that an earlier compilation derived in the same way."""
    keys = _keys(lowered, constants)
    kept = dict.fromkeys(v.buffer for each in lowered.always for v in each.reads.values() if v.buffer.is_constant)
    memories = {buffer: memory for buffer in kept if (memory := constants.derived.get(keys[buffer])) is not None}
    missing = [buffer for buffer in kept if buffer not in memories]
    slabs = Slabs(missing)

    def memory_of(buffer: PlannedBuffer) -> Memory:
        if buffer not in memories:
            memories[buffer] = slabs.memory(buffer) if buffer.port is None else constants[buffer.port]
        return memories[buffer]

    def locate(value: BufferView) -> Argument:
        memory, desc = memory_of(value.buffer), concrete(value.layout, Sizes())
        return Argument(memory.storage, desc.at_offset(memory.desc.offset0 * value.parts + desc.offset0))

    shared = set(memories)
    work = needed_for(
        missing, [each for each in lowered.once if not {v.buffer for v in each.writes.values()} <= shared]
    )
    work = _largest_first(work, missing)
    last_reader = {value.buffer: each for each in work for value in each.reads.values()}
    stream = Stream(lowered.engine)
    # Start all compilations before waiting for any, so that other threads work on them meanwhile.
    for each in counted(work):
        each.compile(lowered.compiled)
    for each in work:
        args = {name: locate(value) for name, value in each.named.items()}
        if isinstance(each, PrimitiveCall) and (nbytes := each.pd.scratchpad_size):
            args["scratchpad"] = Argument(each.pd.engine.device.allocate(nbytes), each.pd.scratchpad_desc)
        stream.submit([each.bind(args, lowered.engine)]).wait()
        for buffer in {value.buffer for value in each.reads.values()}:
            if last_reader[buffer] is each and buffer not in kept:
                del memories[buffer]
    for buffer in missing:
        if buffer.port is None:
            memory = memory_of(buffer)
        elif buffer in slabs:
            constants.copy_to(buffer.port, memory := slabs.memory(buffer))
        else:
            memory = constants.kept(buffer.port)
        memories[buffer] = constants.derived[keys[buffer]] = memory
    return {buffer: memories[buffer] for buffer in kept}


def _largest_first(work: Sequence[Instruction], results: Sequence[PlannedBuffer]) -> list[Instruction]:
    """Do the largest constants first. An original briefly coexists with its packed copy, which is cheapest early."""
    sizes = {buffer: concrete(buffer.layout, Sizes()).nbytes for buffer in results}
    least = sum(sizes.values()) / _LARGE_SHARE
    large = sorted((buffer for buffer in results if sizes[buffer] > least), key=lambda buffer: -sizes[buffer])
    return list(dict.fromkeys([*(each for buffer in large for each in needed_for([buffer], work)), *work]))


def _keys(lowered: LoweredPartition, constants: Constants) -> dict[PlannedBuffer, Hashable]:
    """Return a cache key for each constant, which describes how it is derived."""
    keys: dict[PlannedBuffer, Hashable] = {}
    for each in (*lowered.once, *lowered.always):
        for buffer, _ in each.reads.values():
            if buffer.is_constant and buffer not in keys:
                keys[buffer] = None if buffer.port is None else constants.identity(buffer.port), buffer.layout
        if each.is_constant:
            recipe = _recipe(each, keys)
            keys |= {value.buffer: (recipe, name, value.buffer.engine) for name, value in each.writes.items()}
    return keys


def _recipe(each: Instruction, keys: Mapping[PlannedBuffer, Hashable]) -> Hashable:
    """Return an instruction's key. A frozenset caches its hash, where a tuple would rehash the whole chain."""
    if isinstance(each, PrimitiveCall) and each.pd.kind == "reorder" and len(each.reads) == 1 and not each.post_ops:
        source, attrs = each.reads["src"], problem_of(each.pd).attrs
        return frozenset([(keys[source.buffer], _squeezed(source), _squeezed(each.result), attrs)])
    return frozenset([each.signature, *((name, keys[v.buffer], v.layout) for name, v in each.reads.items())])


def _squeezed(value: BufferView) -> Hashable:
    """Return a key for the layout without leading axes of extent 1, since weights pack alike at any rank of src."""
    desc = concrete(value.layout, Sizes())
    lead = next((axis for axis, extent in enumerate(desc.padded_dims) if extent != 1), desc.ndims)
    digits = tuple(digit._replace(axis=digit.axis - lead) for digit in desc.sub_axes if digit.axis >= lead)
    return desc.dtype, desc.offset0, desc.dims[lead:], desc.padded_dims[lead:], digits
