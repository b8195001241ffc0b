"""oneDNN's graph API, and `compile`, which turns a whole graph into one callable.

>>> import numpy as np
>>> import dnnl_runtime as dnnl
>>> graph = dnnl.graph.Graph()
>>> x = graph.input("x", (1, 3, 8, 8), "f32")
>>> weights = graph.constant(np.ones((4, 3, 3, 3), np.float32))
>>> y = graph.op("Convolution", x, weights, name="conv", data_format="NCX", weights_format="OIX", strides=2)
>>> y = graph.op("ReLU", y)
>>> graph.output("pooled", graph.op("ReduceMean", y, axes=(2, 3)))
>>> model = dnnl.graph.compile(graph, "cpu")
>>> model({"x": np.ones((1, 3, 8, 8), np.float32)})["pooled"].round().tolist()
[[27.0, 27.0, 27.0, 27.0]]
>>> [(step.name, [op.kind for op in step.ops]) for step in model.steps if step.kind == "convolution"]
[('conv', ['Convolution', 'ReLU'])]
"""

from typing import TYPE_CHECKING

from dnnl_runtime.importing import lazy_names

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.backend import Step
    from dnnl_runtime.graph.backends.profile import Profile
    from dnnl_runtime.graph.definition.logical_tensor import UNKNOWN_DIM, LogicalTensor
    from dnnl_runtime.graph.definition.op import OP_KINDS, Op
    from dnnl_runtime.graph.graph import Graph
    from dnnl_runtime.graph.partitions.compiled_partition import CompiledPartition
    from dnnl_runtime.graph.partitions.partition import Partition
    from dnnl_runtime.graph.partitions.tensor import Tensor
    from dnnl_runtime.graph.running.compiled_graph import CompiledGraph
    from dnnl_runtime.graph.running.compiling import compile
    from dnnl_runtime.graph.running.state import State
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        "dnnl_runtime.graph.definition.logical_tensor",
        "dnnl_runtime.graph.backends.profile",
        "dnnl_runtime.graph.running.compiled_graph",
        "dnnl_runtime.graph.running.state",
        "dnnl_runtime.graph.definition.op",
        "dnnl_runtime.graph.backends.backend",
        "dnnl_runtime.graph.partitions.tensor",
        "dnnl_runtime.graph.partitions.partition",
        "dnnl_runtime.graph.partitions.compiled_partition",
        "dnnl_runtime.graph.graph",
        "dnnl_runtime.graph.running.compiling",
    )

__all__ = [
    "OP_KINDS",
    "UNKNOWN_DIM",
    "CompiledGraph",
    "CompiledPartition",
    "Graph",
    "LogicalTensor",
    "Op",
    "Partition",
    "Profile",
    "State",
    "Step",
    "Tensor",
    "compile",
]
