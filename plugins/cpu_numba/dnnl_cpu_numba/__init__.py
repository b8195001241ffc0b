"""Vector kernels for CPUs, compiled for each problem at run time. AVX-512, AVX2 and NEON come from one source."""

from __future__ import annotations

from typing import Any

from dnnl_runtime.plugin import Implementation, hookimpl

DNNL_INTERFACE = 2


@hookimpl
def dnnl_implementations() -> list[Implementation[Any]]:
    """List the plugin's implementations. They are imported late because a saved model needs only `runtime`."""
    from dnnl_cpu_numba.primitives.attention import CpuRowAttention, CpuTokenAttention
    from dnnl_cpu_numba.primitives.composed import VectorCompiler
    from dnnl_cpu_numba.primitives.data_gradient import ConvolutionDataGradient
    from dnnl_cpu_numba.primitives.elementwise import VectorBinary, VectorEltwise, VectorReorder
    from dnnl_cpu_numba.primitives.gradients import ConvolutionWeightsGradient, TransposedSrcMatmul
    from dnnl_cpu_numba.primitives.layer_gradient import CpuLayerGradient
    from dnnl_cpu_numba.primitives.narrow_weights import NarrowWeightsMatmul
    from dnnl_cpu_numba.primitives.products import BrgemmConvolution, BrgemmInnerProduct, BrgemmMatmul
    from dnnl_cpu_numba.primitives.row_dots import RowDotsMatmul
    from dnnl_cpu_numba.primitives.upsampling import BrgemmUpsampling
    from dnnl_cpu_numba.primitives.windows import (
        CpuDepthwise,
        CpuSmallGroups,
        MaxPoolingGradient,
        TrainingMaxPooling,
        VectorPooling,
    )
    from dnnl_cpu_numba.primitives.winograd import WinogradConvolution
    from dnnl_runtime.plugin import composed_implementations

    return [
        BrgemmConvolution(),
        BrgemmInnerProduct(),
        BrgemmMatmul(),
        BrgemmUpsampling(),
        ConvolutionDataGradient(),
        ConvolutionWeightsGradient(),
        CpuDepthwise(),
        CpuSmallGroups(),
        CpuLayerGradient(),
        CpuTokenAttention(),
        CpuRowAttention(),
        MaxPoolingGradient(),
        NarrowWeightsMatmul(),
        RowDotsMatmul(),
        TrainingMaxPooling(),
        TransposedSrcMatmul(),
        VectorBinary(),
        VectorEltwise(),
        VectorPooling(),
        VectorReorder(),
        WinogradConvolution(),
        *composed_implementations(VectorCompiler()),
    ]
