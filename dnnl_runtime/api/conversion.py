"""`Memory.to`: another layout, type or engine, in one call."""

from __future__ import annotations

from dnnl_runtime.api.descriptors import reorder
from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import Memory
from dnnl_runtime.api.primitive import Primitive
from dnnl_runtime.api.stream import Stream
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc


def convert(memory: Memory, target: MemoryDesc | str | None, engine: Engine) -> Memory:
    own = memory.desc
    if isinstance(target, str):
        target = MemoryDesc(own.dims, own.dtype, target)
    check(target is None or isinstance(target, MemoryDesc), f"desc is {target!r}, expected a MemoryDesc or a tag")
    if memory.engine is engine and (target is None or own.same_layout(target.resolve(own))):
        return memory
    desc = (target or MemoryDesc(own.dims, own.dtype, "any")).resolve(own).at_offset(0)
    result = Memory(desc, engine)
    pd = reorder(memory.engine, own, desc, dst_engine=engine)
    with Stream(pd.engine) as stream:
        Primitive(pd).execute(stream, src=memory, dst=result)
    return result
