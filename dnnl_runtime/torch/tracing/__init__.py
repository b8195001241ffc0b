"""From Dynamo's graph to ATen ops, with each distinct call traced once, so that equal layers cost almost nothing.

AOTAutograd traces every node twice, which takes about as long as Dynamo does. It gets the graphs that need more than
is done here: gradients, autocast, control flow, numbers that depend on data, or writes that another view would see.
"""

from dnnl_runtime.torch.tracing.calls import NeedsAotAutograd
from dnnl_runtime.torch.tracing.stitching import traced

__all__ = ["NeedsAotAutograd", "traced"]
