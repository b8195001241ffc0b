"""Lowers Dynamo's graph to ATen ops. Each distinct call is traced once, so equal layers cost almost nothing.

AOTAutograd traces every node twice, which takes about as long as Dynamo does. It is still used for graphs that this
package cannot handle: those with gradients, autocast, control flow, numbers that depend on data, or writes that another
view would see.
"""

from dnnl_runtime.torch.tracing.calls import NeedsAotAutograd
from dnnl_runtime.torch.tracing.stitching import traced

__all__ = ["NeedsAotAutograd", "traced"]
