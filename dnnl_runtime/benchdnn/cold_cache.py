"""--cold-cache: timed runs cycle through copies of their tensors, so that no run finds its data in the caches."""

from __future__ import annotations

from dnnl_runtime.api import Primitive, PrimitiveDesc
from dnnl_runtime.device import Launch
from dnnl_runtime.testing.data import filled
from dnnl_runtime.testing.execution import Execution

COLD_CACHE_MODES = ("none", "wei", "all")
POOL_BYTES = 1 << 30  # Twice the largest last-level cache of a processor today.
MAX_COPIES = 10_000


def cold_launches(pd: PrimitiveDesc, warm: Execution, mode: str) -> list[list[Launch]]:
    """Return the launches for each copy of the tensors. The first entry uses the memories of `warm`."""
    names = (name for name in warm.memories if mode == "all" or (mode == "wei" and "weights" in name))
    cold = {id(warm.memories[name]): warm.memories[name] for name in names}  # In-place arguments share one memory.
    nbytes = sum(memory.desc.nbytes for memory in cold.values())
    if not nbytes:
        return [warm.launches]
    primitive, turns = Primitive(pd), [warm.launches]
    values = {key: memory.numpy() for key, memory in cold.items()}
    for _ in range(min(POOL_BYTES // nbytes, MAX_COPIES - 1)):
        copies = {key: filled(memory.desc, memory.engine, values[key]) for key, memory in cold.items()}
        turns.append(primitive.bind({name: copies.get(id(memory), memory) for name, memory in warm.memories.items()}))
    return turns
