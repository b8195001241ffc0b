"""Every primitive in portable OpenCL C 1.2, and products on NVIDIA's tensor cores.

`dnnl_ocl.interop` shares contexts, queues, memory and events with pyopencl. The names here are for plugins that add
OpenCL kernels of their own; see docs/opencl.md.
"""

from __future__ import annotations

from typing import Any

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.composed import OclCompiler
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives.elementwise import OclBinary, OclEltwise, OclReorder
from dnnl_ocl.primitives.gemm_forms import FAMILIES, FORWARD_FAMILIES
from dnnl_ocl.primitives.gemv import Gemv
from dnnl_ocl.primitives.products import RegisterProduct, SimpleProduct, TiledProduct
from dnnl_ocl.primitives.query_rows import DecodingAttention
from dnnl_ocl.primitives.windows import DepthwiseConvolution
from dnnl_ocl.tensor_cores import TensorCoreAttention, TensorCoreAttentionBackward, TensorCoreProduct
from dnnl_runtime.plugin import (
    Device,
    Implementation,
    composed_implementations,
    hookimpl,
)

__all__ = ["Capabilities", "Grid", "OclImplementation", "Step", "Tensor"]


@hookimpl
def dnnl_devices() -> list[Device]:
    # Importing pyopencl loads the drivers, which is slow, so programs that use only the CPU do not import it.
    from dnnl_ocl.runtime.device import OclDevice
    from dnnl_ocl.runtime.discovery import find_handles

    return [OclDevice(handle) for handle in find_handles()]


@hookimpl
def dnnl_implementations() -> list[Implementation[Any]]:
    return [
        *(method(family) for method in (TensorCoreProduct, TiledProduct) for family in FAMILIES),
        *(method(family) for method in (RegisterProduct, SimpleProduct) for family in FORWARD_FAMILIES),
        TensorCoreAttention(),
        TensorCoreAttentionBackward(),
        DecodingAttention(),
        Gemv(),
        DepthwiseConvolution(),
        OclBinary(),
        OclEltwise(),
        OclReorder(),
        *composed_implementations(OclCompiler()),
    ]
