"""Products and attention on NVIDIA's tensor cores, reached from OpenCL C by inline PTX."""

from dnnl_ocl.tensor_cores.attention import TensorCoreAttention
from dnnl_ocl.tensor_cores.attention_backward import TensorCoreAttentionBackward
from dnnl_ocl.tensor_cores.products import TensorCoreProduct

__all__ = ["TensorCoreAttention", "TensorCoreAttentionBackward", "TensorCoreProduct"]
