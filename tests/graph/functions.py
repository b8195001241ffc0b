"""Each op kind in PyTorch, on f64 tensors."""

import numpy as np
import torch
import torch.nn.functional as F


def _channels_first(function):
    def apply(attrs, x, *others):
        if attrs["data_format"] == "NCX":
            return function(attrs, x, *others)
        result = function(attrs, x.movedim(-1, 1), *others)
        return (result[0].movedim(1, -1), *result[1:]) if isinstance(result, tuple) else result.movedim(1, -1)

    return apply


def _per_channel(vector, x):
    return vector.reshape(-1, *(1,) * (x.ndim - 2))


def _padded(attrs, x):
    begins, ends = (np.broadcast_to(attrs[name], x.ndim - 2).tolist() for name in ("pads_begin", "pads_end"))
    return F.pad(x, [pad for pair in zip(begins[::-1], ends[::-1], strict=True) for pad in pair])


def _recurrent(attrs, xs, w, u, bias, h, c=None):
    """From left to right, with the usual functions."""
    outputs, (w, u, bias, h) = [], (w[0], u[0], bias[0], h[0])
    for x in xs:
        from_x = torch.einsum("ni,igh->gnh", x, w) + bias[:, None]
        sums = from_x + torch.einsum("ni,igh->gnh", h, u)
        gates = sums.sigmoid()
        if len(gates) == 4:
            c = gates[1] * c + gates[0] * sums[2].tanh()
            h = gates[3] * c[0].tanh()
        elif len(gates) == 3:
            h = gates[0] * h + (1 - gates[0]) * (from_x[2] + (gates[1] * h) @ u[:, 2]).tanh()
        else:
            h = sums[0].tanh()
        outputs.append(h)
    return torch.stack(outputs), h[None], *([] if c is None else [c])


def _convolution(attrs, x, weights, bias=None):
    if attrs["weights_format"] == "XIO":
        weights = weights.movedim((-1, -2), (0, 1))
    convolve = getattr(F, f"conv{x.ndim - 2}d")
    return convolve(_padded(attrs, x), weights, bias, attrs["strides"], 0, attrs["dilations"], attrs["groups"])


def _pool(name, attrs, x, **options):
    assert attrs["pads_begin"] == attrs["pads_end"]
    pool, ceil = getattr(F, f"{name}_pool{x.ndim - 2}d"), attrs["rounding_type"] == "ceil"
    return pool(x, attrs["kernel"], attrs["strides"], attrs["pads_begin"], ceil_mode=ceil, **options)


def _batch_norm(attrs, x, *vectors):
    gamma, beta, mean, variance = (_per_channel(vector, x) for vector in vectors)
    return (x - mean) * (gamma / (variance + attrs["epsilon"]).sqrt()) + beta


def _matmul(attrs, a, b, bias=0):
    a = a.mT if attrs["transpose_a"] and a.ndim > 1 else a
    b = b.mT if attrs["transpose_b"] and b.ndim > 1 else b
    return a @ b + bias


def _reshape(attrs, x):
    copies = attrs["special_zero"]
    return x.reshape([x.shape[axis] if copies and not dim else dim for axis, dim in enumerate(attrs["shape"])])


def _softmax(attrs, x):
    return x.softmax(attrs["axis"]).nan_to_num() if attrs["mode"] == "inf_as_zero" else x.softmax(attrs["axis"])


def _transposed_convolution(attrs, x, weights, bias=None):
    if attrs["weights_format"] == "XOI":
        weights = weights.movedim((-1, -2), (0, 1))
    groups, convolve = attrs["groups"], getattr(F, f"conv_transpose{x.ndim - 2}d")
    if len(weights) != x.shape[1]:  # The groups lie along O.
        weights = torch.cat(weights.chunk(groups, 1))
    assert attrs["pads_begin"] == attrs["pads_end"]
    return convolve(
        x, weights, bias, attrs["strides"], attrs["pads_begin"], attrs["output_padding"], groups, attrs["dilations"]
    )


def _normalized(x, axes, epsilon):
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) / (variance + epsilon).sqrt(), mean.squeeze(axes), variance.squeeze(axes)


def _last_axes(attrs, x):
    return tuple(range(attrs["begin_norm_axis"] % x.ndim, x.ndim))


def _layer_norm(attrs, x, gamma=1, beta=0):
    y, *statistics = _normalized(x, _last_axes(attrs, x), attrs["epsilon"])
    return y * gamma + beta, *statistics


def _rms_norm(attrs, x, gamma=1):
    return x * (x.square().mean(_last_axes(attrs, x), keepdim=True) + attrs["epsilon"]).rsqrt() * gamma


def _group_norm(attrs, x, *affine):
    _, *statistics = _normalized(x.reshape(len(x), attrs["groups"], -1), (2,), 0)
    return F.group_norm(x, attrs["groups"], *affine, eps=attrs["epsilon"]), *statistics


def _batch_norm_training(attrs, x, mean, variance, gamma, beta):
    y, *batch = _normalized(x, (0, *range(2, x.ndim)), attrs["epsilon"])
    running = (new.lerp(old, attrs["momentum"]) for old, new in zip((mean, variance), batch, strict=True))
    return y * _per_channel(gamma, x) + _per_channel(beta, x), *running, *batch


def _prelu(attrs, x, alpha):
    is_per_channel = alpha.ndim == 1 and attrs["per_channel_broadcast"] and attrs["data_format"] == "NCX"
    return torch.where(x > 0, x, x * (_per_channel(alpha, x) if is_per_channel else alpha))


def _interpolate(attrs, x):
    mode = "nearest-exact" if attrs["mode"] == "nearest" else ("linear", "bilinear", "trilinear")[x.ndim - 3]
    return F.interpolate(x, attrs["sizes"] or None, attrs["scales"] or None, mode)


def _attention(attrs, query, key, value, mask=None):
    assert attrs["causal"] != "bottom_right"
    options = {"is_causal": attrs["causal"] != "none", "scale": attrs["scale"], "enable_gqa": True}
    return F.scaled_dot_product_attention(query, key, value, mask, **options)


def _slice(attrs, x):
    steps = attrs["steps"] or [1] * x.ndim
    for axis, (count, start, step) in enumerate(zip(attrs["shape"], attrs["starts"], steps, strict=True)):
        x = x.index_select(axis, start + step * torch.arange(count))
    return x


def _pad(attrs, x):
    options = {"constant_values": attrs["value"]} if attrs["mode"] == "constant" else {}
    pads = list(zip(attrs["pads_begin"], attrs["pads_end"], strict=True))
    return torch.from_numpy(np.pad(x.numpy(), pads, attrs["mode"], **options))


def _spread(attrs, x, *given):
    """Scales and zero points, to broadcast against x."""
    given = given or [torch.tensor(attrs[name] or [0], dtype=x.dtype) for name in ("scales", "zps")]
    for values in (*given, torch.zeros(1))[:2]:
        if attrs["qtype"] == "per_group" and values.numel() > 1:
            yield torch.kron(values, torch.ones(attrs["group_shape"]))
        else:
            yield values.reshape(-1, *(1,) * (x.ndim - 1 - attrs["axis"] % x.ndim))


def _quantize(attrs, x, *given):
    """To u8."""
    scales, zero_points = _spread(attrs, x, *given)
    return (x / scales + zero_points).round().clamp(0, 255)


def _dequantize(attrs, x, *given):
    scales, zero_points = _spread(attrs, x, *given)
    return (x - zero_points) * scales


def _reduction(function):
    return lambda attrs, x: function(x, attrs["axes"], keepdim=attrs["keep_dims"]) if attrs["axes"] else x


_WITHOUT_ATTRIBUTES = {
    **{kind: getattr(torch, kind.lower()) for kind in ("Ceil", "Cos", "Erf", "Expm1", "Floor", "FMod", "Log1p")},
    **{kind: getattr(torch, kind.lower()) for kind in ("Greater", "Less", "Sign", "Sin", "Trunc")},
    "Equal": torch.eq,
    "LessEqual": torch.le,
    "Mod": torch.remainder,
    "NotEqual": torch.ne,
    "Power": torch.pow,
    "Select": lambda condition, a, b: torch.where(condition != 0, a, b),
    "TruncDivide": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "Abs": torch.abs,
    "Add": torch.add,
    "Divide": torch.div,
    "Exp": torch.exp,
    "GreaterEqual": torch.ge,
    "HardSwish": F.hardswish,
    "Log": torch.log,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
    "Mish": F.mish,
    "Multiply": torch.mul,
    "Reciprocal": torch.reciprocal,
    "ReLU": torch.relu,
    "Reorder": torch.clone,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sqrt": torch.sqrt,
    "Square": torch.square,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
    "Subtract": torch.sub,
    "Tanh": torch.tanh,
    "TypeCast": torch.clone,
}

FUNCTIONS = {
    **{kind: lambda attrs, *inputs, f=function: f(*inputs) for kind, function in _WITHOUT_ATTRIBUTES.items()},
    "AvgPool": _channels_first(lambda attrs, x: _pool("avg", attrs, x, count_include_pad=not attrs["exclude_pad"])),
    "BatchNormInference": _channels_first(_batch_norm),
    "BiasAdd": _channels_first(lambda attrs, x, bias: x + _per_channel(bias, x)),
    "Clamp": lambda attrs, x: x.clamp(attrs["min"], attrs["max"]),
    "Convolution": _channels_first(_convolution),
    "Elu": lambda attrs, x: F.elu(x, attrs["alpha"]),
    "GELU": lambda attrs, x: F.gelu(x, approximate="tanh" if attrs["mode"] == "gelu_tanh" else "none"),
    "HardSigmoid": lambda attrs, x: (attrs["alpha"] * x + attrs["beta"]).clamp(0, 1),
    "LeakyReLU": lambda attrs, x: F.leaky_relu(x, attrs["alpha"]),
    "LogSoftmax": lambda attrs, x: x.log_softmax(attrs["axis"]),
    "MatMul": _matmul,
    "MaxPool": _channels_first(lambda attrs, x: _pool("max", attrs, x, dilation=attrs["dilations"])),
    "Pow": lambda attrs, x: x ** attrs["beta"],
    "ReduceL1": _reduction(lambda x, axes, keepdim: x.abs().sum(axes, keepdim)),
    "ReduceL2": _reduction(lambda x, axes, keepdim: x.square().sum(axes, keepdim).sqrt()),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(lambda x, axes, keepdim: x.prod(*axes, keepdim)),
    "ReduceSum": _reduction(torch.sum),
    "SoftMax": lambda attrs, x: (_softmax(attrs, x), x.logsumexp(attrs["axis"], keepdim=True)),
    "SoftPlus": lambda attrs, x: F.softplus(x, attrs["beta"]),
    "StaticReshape": _reshape,
    "StaticTranspose": lambda attrs, x: x.permute(attrs["order"]),
    "ArgMax": lambda attrs, x: x.argmax(attrs["axis"], attrs["keep_dims"]),
    "ArgMin": lambda attrs, x: x.argmin(attrs["axis"], attrs["keep_dims"]),
    "CumProd": lambda attrs, x: x.cumprod(attrs["axis"]),
    "CumSum": lambda attrs, x: x.cumsum(attrs["axis"]),
    "Scatter": lambda attrs, x, at, updates: x.scatter(attrs["axis"], at.long().expand_as(updates), updates),
    "Sort": lambda attrs, x: tuple(x.sort(attrs["axis"], attrs["descending"])),
    "TopK": lambda attrs, x: tuple(x.topk(attrs["k"], attrs["axis"], attrs["largest"])),
    "Attention": _attention,
    "BatchNormForwardTraining": _channels_first(_batch_norm_training),
    "Concat": lambda attrs, *srcs: torch.cat(srcs, attrs["axis"]),
    "ConvTranspose": _channels_first(_transposed_convolution),
    "Expand": lambda attrs, x: x + torch.zeros(attrs["shape"]),
    "Gather": lambda attrs, x, at: torch.as_tensor(np.take(x.numpy(), at.long().numpy(), attrs["axis"])),
    "Size": lambda attrs: torch.tensor(attrs["value"]),
    "GenIndex": lambda attrs, x: torch.from_numpy(np.indices(x.shape)[attrs["axis"]]),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "GroupNorm": _channels_first(_group_norm),
    "IntegerConvolution": lambda attrs, x, w, x0=0, w0=0: FUNCTIONS["Convolution"](attrs, x - x0, w - w0),
    "IntegerMatMul": lambda attrs, x, w, x0=0, w0=0: _matmul(attrs, x - x0, w - w0),
    "Interpolate": _channels_first(_interpolate),
    "LayerNorm": _layer_norm,
    "LRN": _channels_first(lambda attrs, x: F.local_response_norm(x, *map(attrs.get, ("size", "alpha", "beta", "k")))),
    "Pad": _pad,
    "PReLU": _prelu,
    "RMSNorm": _rms_norm,
    "Slice": _slice,
    "Swish": lambda attrs, x: x * (attrs["alpha"] * x).sigmoid(),
    **dict.fromkeys(("Quantize", "DynamicQuantize"), _quantize),
    **dict.fromkeys(("Dequantize", "DynamicDequantize"), _dequantize),
}
