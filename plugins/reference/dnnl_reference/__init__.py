"""NumPy kernels for every primitive, layout and type: the definition of right.

They compute in f64 and round once, so other implementations can be measured against them.
"""

from __future__ import annotations

from typing import Any

from dnnl_reference.convolution import ReferenceConvolution, ReferenceInnerProduct
from dnnl_reference.elementwise import ReferenceBinary, ReferenceEltwise, ReferenceReorder
from dnnl_reference.matmul import ReferenceMatmul
from dnnl_reference.normalization import ReferenceBatchNormalization, ReferenceSoftmax
from dnnl_reference.pooling import ReferencePooling
from dnnl_runtime.plugin import Implementation, hookimpl


@hookimpl
def dnnl_implementations() -> list[Implementation[Any]]:
    return [
        ReferenceBatchNormalization(),
        ReferenceBinary(),
        ReferenceConvolution(),
        ReferenceEltwise(),
        ReferenceInnerProduct(),
        ReferenceMatmul(),
        ReferencePooling(),
        ReferenceReorder(),
        ReferenceSoftmax(),
    ]
