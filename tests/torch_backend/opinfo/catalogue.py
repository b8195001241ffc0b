"""Which of PyTorch's OpInfos reach the ops that the backend claims."""

import math

import torch
from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core

# It searches the stack for a unittest case, of which there is none, and that takes longer than the samples do.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None

# Eager mode rounds these in a fixed order, so a result that is nearer to the truth is still wrong.
ARITHMETIC = """
    add sub rsub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding true_divide floor_divide fmod remainder
    maximum minimum clamp clamp_min clamp_max eq ne lt le gt ge where masked_fill fill
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    abs neg sign sgn ceil floor round trunc isnan isfinite __radd__ __rsub__ __rmul__ __rmod__
    to bfloat16 bool byte char float half int long
"""
MOVEMENT = """
    arange full full_like new_full ones ones_like new_ones zeros zeros_like new_zeros scalar_tensor
    clone contiguous view reshape flatten squeeze squeeze.multiple unsqueeze expand permute transpose t
    narrow slice select split split_with_sizes unsafe_split unbind chunk cat stack slice_scatter select_scatter
    as_strided as_strided_scatter
    repeat tile flip roll tril triu constant_pad_nd gather index_select take_along_dim __getitem__
    index_put index_copy index_fill scatter
    nn.functional.pad.constant nn.functional.pad.reflect nn.functional.pad.replicate nn.functional.pad.circular
    nn.functional.pad.replicate_negative nn.functional.embedding
    argmax argmin sort
"""
FUNCTIONS = """
    cos sin erf exp expm1 log log1p reciprocal rsqrt sqrt square pow __rpow__ __rdiv__ sigmoid tanh
    nn.functional.relu nn.functional.relu6 nn.functional.hardtanh nn.functional.leaky_relu nn.functional.prelu
    nn.functional.elu nn.functional.selu nn.functional.gelu nn.functional.silu nn.functional.mish nn.functional.glu
    nn.functional.hardsigmoid nn.functional.hardswish nn.functional.softplus nn.functional.softsign
    nn.functional.threshold nn.functional.logsigmoid addcdiv addcmul lerp
"""
SUMS = """
    mm bmm mv dot matmul addmm addmm.decomposed baddbmm einsum outer nn.functional.linear
    nn.functional.scaled_dot_product_attention
    nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
    nn.functional.conv_transpose1d nn.functional.conv_transpose2d nn.functional.conv_transpose3d
    nn.functional.max_pool1d nn.functional.max_pool2d nn.functional.max_pool3d
    nn.functional.avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d
    nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d nn.functional.adaptive_avg_pool3d
    nn.functional.interpolate.nearest nn.functional.interpolate.nearest-exact nn.functional.interpolate.linear
    nn.functional.interpolate.bilinear nn.functional.interpolate.trilinear nn.functional.interpolate.bicubic
    nn.functional.interpolate.area
    nn.functional.batch_norm nn.functional.instance_norm nn.functional.group_norm nn.functional.layer_norm
    nn.functional.rms_norm nn.functional.normalize native_layer_norm native_group_norm _native_batch_norm_legit
    softmax softmax.with_dtype log_softmax log_softmax.with_dtype torch.ops.aten._safe_softmax.default
    nn.functional.adaptive_max_pool1d nn.functional.adaptive_max_pool2d nn.functional.adaptive_max_pool3d
    nn.functional.nll_loss nn.functional.cross_entropy nn.functional.mse_loss nn.functional.l1_loss
    nn.functional.smooth_l1_loss nn.functional.huber_loss
    nn.functional.binary_cross_entropy nn.functional.binary_cross_entropy_with_logits
    index_add scatter_add
    sum mean cumsum cumprod var var.unbiased var_mean std std.unbiased linalg.vector_norm all any amax amin
    max.reduction_with_dim max.reduction_no_dim min.reduction_with_dim min.reduction_no_dim
"""

_BY_NAME = {info.full_name: info for info in op_db}
OPINFOS = {name: _BY_NAME[name] for name in (ARITHMETIC + MOVEMENT + FUNCTIONS + SUMS).split()}
STRICT = frozenset((ARITHMETIC + MOVEMENT).split())
SUMMING = frozenset(SUMS.split())
# By OpInfo, the positions of the running statistics and the like, which have no gradient.
WITHOUT_GRADIENT = {
    "nn.functional.batch_norm": (1, 2),
    "_native_batch_norm_legit": (3, 4),
    "nn.functional.binary_cross_entropy": (1,),
}
# Eager's vector loop gives NaN where the quotient overflows, and its scalar loop the exact remainder.
REMAINDERS = ("fmod", "remainder", "__rmod__")


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * torch.erfc(-x / math.sqrt(2)) / 2


def _var_mean(x, dim=None, *, keepdim=False, **keywords):
    return x.var(dim, keepdim=keepdim, **keywords), x.mean(dim, keepdim)


def _layer_norm(x, dims, *others):
    result, mean, inverse = torch.native_layer_norm(x, dims, *others)
    return result, x.mean(tuple(range(-len(dims), 0))).view_as(mean).detach(), inverse


# Even in f64, PyTorch's GELU cancels to 0 below -8, and its running mean of infinities may be NaN.
DEFINITIONS = {"nn.functional.gelu": _gelu, "var_mean": _var_mean, "native_layer_norm": _layer_norm}

# The claimed ops that no sample calls in eager mode.
UNREACHED = {
    "_native_batch_norm_legit_no_training": "Tracing makes it from nn.functional.batch_norm.",
    "_unsafe_index.Tensor": "Tracing makes it from the decompositions of PyTorch's resampling ops.",
    "_weight_int4pack_mm_for_cpu": "It has no OpInfo; test_packed_products.py runs it.",
    "_weight_int8pack_mm": "It has no OpInfo; test_packed_products.py runs it.",
    "_unsafe_index_put": "It is the gradient of _unsafe_index.",
    "_weight_norm_interface_backward": "It has no OpInfo; test_training.py runs it.",
    "binary_cross_entropy_with_logits": "Its OpInfo reaches it in a trace, but in eager mode it comes apart first.",
    "dnnl.bernoulli": "The backend makes it from dropout; test_training.py runs that.",
    "dnnl.max_pool_backward": "The backend makes it from the gradient of max pooling.",
    "dnnl.resampling_backward": "The backend makes it from the gradient of interpolate.",
    "dnnl.recurrent_backward": "It is the gradient of dnnl.recurrent.",
    "prims.fma": "Dynamo makes it from the optimizers' ops; test_training.py runs those.",
    "topk": "Eager mode gives equal elements in no fixed order, so test_aten_ops.py runs it.",
    "copy": "Tracing makes it from the writes in place of operands.py.",
    "dnnl.recurrent": "The backend makes it from recurrent layers; test_recurrent.py runs those.",
    "lift_fresh_copy": "Tracing makes it from the assignment of a number in operands.py.",
    "prims.convert_element_type": "Only dynamic shapes make it; test_rounding.py has those.",
    "scatter.value": "The OpInfo scatters only tensors; test_writes.py scatters a number.",
    "true_divide": "It is another name for div, which the OpInfo true_divide calls.",
    "_native_multi_head_attention": "It has no OpInfo; test_aten_ops.py runs its module.",
    "_transformer_encoder_layer_fwd": "It has no OpInfo; test_aten_ops.py runs its module.",
}
