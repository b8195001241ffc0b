"""The built-in backend. It lowers ops to primitives, so it serves every engine that has those.

`fusion` groups the ops, `lowering` states each group as a primitive, `builder` settles engines and layouts,
`in_place` lets sums overwrite their operands, and `program` prepares the constants and plans the memory.
"""

from dnnl_runtime.graph.builtin.backend import PrimitiveBackend

__all__ = ["PrimitiveBackend"]
