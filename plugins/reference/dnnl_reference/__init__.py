"""NumPy kernels for every primitive, layout and type, which define the correct results.

They compute in f64 and round once, so other implementations can be measured against them.
"""

from __future__ import annotations

from typing import Any

from dnnl_reference import (
    accumulation,
    attention,
    convolution,
    distributions,
    elementwise,
    fourier,
    fused,
    gradients,
    grouped,
    matmul,
    movement,
    neighbours,
    normalization,
    ordering,
    pooling,
    rnn,
    sparse,
    suppression,
)
from dnnl_runtime import plugin


@plugin.hookimpl
def dnnl_implementations() -> list[plugin.Implementation[Any]]:
    norms = (plugin.BatchNormalization, plugin.GroupNormalization, plugin.LayerNormalization)
    norm_gradients = (
        plugin.BatchNormalizationBackward,
        plugin.GroupNormalizationBackward,
        plugin.LayerNormalizationBackward,
    )
    return [
        accumulation.ReferenceScan(),
        accumulation.ReferenceScatter(),
        attention.ReferenceAttention(),
        attention.ReferenceAttentionBackward(),
        convolution.ReferenceConvolution(),
        convolution.ReferenceConvolutionDepthwise(),
        convolution.ReferenceInnerProduct(),
        distributions.ReferenceRandom(),
        elementwise.ReferenceBinary(),
        elementwise.ReferenceEltwise(),
        elementwise.ReferenceEltwiseBackward(),
        elementwise.ReferencePrelu(),
        elementwise.ReferencePreluBackward(),
        elementwise.ReferenceReduction(),
        elementwise.ReferenceReorder(),
        elementwise.ReferenceSelect(),
        elementwise.ReferenceSum(),
        fourier.ReferenceDft(),
        fused.ReferenceFused(),
        gradients.ReferenceConvolutionBackwardData(),
        gradients.ReferenceDeconvolution(),
        gradients.ReferenceDeconvolutionBackwardData(),
        gradients.ReferenceInnerProductBackwardData(),
        gradients.ReferenceInnerProductBackwardWeights(),
        gradients.ReferenceWeightsGradient(plugin.ConvolutionBackwardWeights),
        gradients.ReferenceWeightsGradient(plugin.DeconvolutionBackwardWeights),
        grouped.ReferenceGroupedMatmul(),
        matmul.ReferenceMatmul(),
        movement.ReferenceConcat(),
        movement.ReferenceCopy(),
        movement.ReferenceGather(),
        movement.ReferencePad(),
        movement.ReferenceShuffle(),
        movement.ReferenceShuffleBackward(),
        neighbours.ReferenceLrn(),
        neighbours.ReferenceLrnBackward(),
        neighbours.ReferenceResampling(),
        neighbours.ReferenceResamplingBackward(),
        *map(normalization.ReferenceNormalization, norms),
        *map(normalization.ReferenceNormalizationBackward, norm_gradients),
        normalization.ReferenceSoftmax(),
        normalization.ReferenceSoftmaxBackward(),
        ordering.ReferenceArgReduction(),
        ordering.ReferenceTopK(),
        pooling.ReferencePooling(),
        pooling.ReferencePoolingBackward(),
        rnn.ReferenceRnn(),
        rnn.ReferenceRnnBackward(),
        sparse.ReferenceSparseMatmul(),
        sparse.ReferenceSparseReorder(),
        suppression.ReferenceNonMaxSuppression(),
    ]
