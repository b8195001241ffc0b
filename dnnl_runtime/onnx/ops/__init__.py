"""The converters, a module for each family of ops. Importing one registers its ops."""

from dnnl_runtime.onnx.call import CONVERTERS
from dnnl_runtime.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    casts,
    control,
    convolutions,
    defined,
    generators,
    indexing,
    microsoft,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    scans,
    scattering,
    sequence_layers,
    shapes,
    slicing,
    softmax,
    trigonometry,
)

__all__ = ["CONVERTERS"]
