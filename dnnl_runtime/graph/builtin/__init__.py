"""The built-in backend. It lowers ops to primitives, so it serves every engine that has those.

`rewriting` recognises what is spelled out in small ops, `fusion` groups the ops, `lowerings` state each group as
primitives, `builder` settles engines and layouts, `program` plans the memory, `preparation` works out the constants,
and `kernel` binds it all.
"""

from dnnl_runtime.graph.builtin.backend import PrimitiveBackend

__all__ = ["PrimitiveBackend"]
