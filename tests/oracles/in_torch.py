"""Each forward primitive in PyTorch's own functions, so that autograd gives its gradients."""

import functools
import operator

import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right

from dnnl_runtime import plugin as p

ELTWISE = {
    "abs": lambda x, a, b: x.abs(),
    "ceil": lambda x, a, b: x.ceil(),
    "clip": torch.clamp,
    "clip_v2": torch.clamp,
    "cos": lambda x, a, b: x.cos(),
    "elu": lambda x, a, b: F.elu(x, a),
    "erf": lambda x, a, b: x.erf(),
    "exp": lambda x, a, b: x.exp(),
    "expm1": lambda x, a, b: x.expm1(),
    "floor": lambda x, a, b: x.floor(),
    "gelu_erf": lambda x, a, b: F.gelu(x),
    "gelu_tanh": lambda x, a, b: F.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, a, b: F.hardtanh(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * F.hardtanh(a * x + b, 0, 1),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: x.log(),
    "log1p": lambda x, a, b: x.log1p(),
    "logistic": lambda x, a, b: x.sigmoid(),
    "mish": lambda x, a, b: F.mish(x),
    "pow": lambda x, a, b: a * x**b,
    "relu": lambda x, a, b: F.leaky_relu(x, a),
    "round": lambda x, a, b: x.round(),
    "sign": lambda x, a, b: x.sign(),
    "sin": lambda x, a, b: x.sin(),
    "soft_relu": lambda x, a, b: F.softplus(x, a, threshold=100),
    "sqrt": lambda x, a, b: x.sqrt(),
    "square": lambda x, a, b: x.square(),
    "swish": lambda x, a, b: x * (a * x).sigmoid(),
    "tanh": lambda x, a, b: x.tanh(),
    "trunc": lambda x, a, b: x.trunc(),
}


def forward(problem, t):
    """The outputs by name."""
    if isinstance(problem, p.Rnn):
        return _rnn(problem, t)
    if isinstance(problem, p.TopK):
        results = t["src"].sort(dim=problem.axis, descending=problem.largest, stable=True)
        kept = (each.narrow(problem.axis, 0, problem.dst.dims[problem.axis]) for each in results)
        return dict(zip(("dst", "indices"), kept, strict=True))
    return {"dst": _dst(problem, t)}


def _dst(problem, t):
    src = t.get("src")
    match problem:
        case p.Convolution():
            return _convolution(problem, src, t["weights"], t.get("bias"))
        case p.ConvolutionDepthwise():
            first, second = (part.problem for part in problem.parts)
            between = _convolution(first, src, t["weights"], t.get("bias"))
            return _convolution(second, between, t["depthwise_weights"], t.get("depthwise_bias"))
        case p.Deconvolution():
            return _deconvolution(problem, src, t["weights"], t.get("bias"))
        case p.InnerProduct():
            return F.linear(src.flatten(1), t["weights"].flatten(1), t.get("bias"))
        case p.Matmul() | p.SparseMatmul():
            left, right = (
                t[name] if name in t else _sparse(getattr(problem, name), name, t) for name in ("src", "weights")
            )
            return left @ right + t.get("bias", 0)
        case p.Attention():
            return _attention(problem, t)
        case p.Eltwise():
            return ELTWISE[problem.function.algorithm](src, problem.function.alpha, problem.function.beta)
        case p.Binary(algorithm="trunc_div"):
            return torch.div(t["src0"], t["src1"], rounding_mode="trunc")
        case p.Binary():
            name = {"min": "minimum", "max": "maximum", "mod": "remainder"}.get(problem.algorithm, problem.algorithm)
            return getattr(torch, name)(t["src0"], t["src1"])
        case p.Select():
            return torch.where(t["src2"] != 0, t["src0"], t["src1"])
        case p.Prelu():
            return F.prelu(src.reshape(1, -1), t["weights"].expand(src.shape).reshape(-1)).reshape(src.shape)
        case p.Sum():
            return sum(factor * t[f"srcs[{i}]"] for i, factor in enumerate(problem.factors))
        case p.Reorder():
            return src
        case p.SparseReorder():
            return _sparse(problem.src, "src", t)
        case p.Reduction():
            return _reduction(problem, src)
        case p.Softmax():
            return (torch.log_softmax if problem.algorithm == "log" else torch.softmax)(src, problem.axis)
        case p.Normalization():
            return _normalization(problem, t)
        case p.Pooling():
            return _pooling(problem, src)
        case p.Lrn():
            return _lrn(problem, src)
        case p.Resampling():
            linear = ("linear", "bilinear", "trilinear")[src.ndim - 3]
            return F.interpolate(
                src, problem.dst.dims[2:], mode=linear if problem.algorithm == "linear" else "nearest-exact"
            )
        case p.Shuffle():
            lines = src.movedim(problem.axis, -1)
            shuffled = F.channel_shuffle(lines.reshape(-1, lines.shape[-1], 1), lines.shape[-1] // problem.group_size)
            return shuffled.reshape(lines.shape).movedim(-1, problem.axis)
        case p.Concat():
            return torch.cat([t[f"srcs[{i}]"] for i in range(len(problem.srcs))], problem.axis)
        case p.Gather():
            indices, extent = t["indices"].long(), src.shape[problem.axis]
            with_zeros = torch.cat([src, torch.zeros_like(src).narrow(problem.axis, 0, 1)], problem.axis)
            places = torch.where((-extent <= indices) & (indices < extent), indices % extent, extent)
            return with_zeros.index_select(problem.axis, places.flatten()).reshape(problem.dst.dims)
        case p.ArgReduction():
            return _arg_reduction(problem, src)
        case p.Scan():
            return _scan(problem, src)
        case p.Scatter():
            return _scatter(
                problem, t["src" if problem.src else "dst"], t["indices"].long().expand_as(t["updates"]), t["updates"]
            )
        case p.Pad():
            return _pad(problem, src)
        case p.Copy():
            for axis, (start, step, count) in enumerate(
                zip(problem.starts, problem.steps, problem.dst.dims, strict=True)
            ):
                src = src.index_select(axis, start + step * torch.arange(count))
            return src
    raise AssertionError(problem.kind)


def _arg_reduction(problem, src):
    """PyTorch's own argmin would choose a NaN, where its sort agrees that NaN is the largest."""
    lines = src.flip(problem.axis) if problem.last else src
    first = lines.argsort(dim=problem.axis, descending=problem.algorithm == "max", stable=True).narrow(
        problem.axis, 0, 1
    )
    return src.shape[problem.axis] - 1 - first if problem.last else first


def _scan(problem, src):
    lines, flips = src.movedim(problem.axis, -1), [-1] * problem.reverse
    terms = F.pad(lines.flip(flips), (1, -1) if problem.exclusive else (0, 0), value=float(problem.algorithm == "mul"))
    return (terms.cumsum(-1) if problem.algorithm == "sum" else terms.cumprod(-1)).flip(flips).movedim(-1, problem.axis)


def _scatter(problem, src, indices, updates):
    """Updates from outside the axis go to a spare place."""
    axis, extent = problem.axis, src.shape[problem.axis]
    spacious = torch.cat([src, src.narrow(axis, 0, 1)], axis)
    places = torch.where((-extent <= indices) & (indices < extent), indices % extent, extent)
    if problem.algorithm == "replace":
        return spacious.scatter(axis, places, updates).narrow(axis, 0, extent)
    name = {"sum": "sum", "mul": "prod", "max": "amax", "min": "amin"}[problem.algorithm]
    return spacious.scatter_reduce(axis, places, updates, name).narrow(axis, 0, extent)


def _padded(src, axes, value=0.0):
    return F.pad(src, [end for axis in reversed(axes) for end in (axis.before, axis.after)], value=value)


def _steps(axes):
    return {"stride": [axis.stride for axis in axes], "dilation": [axis.dilation for axis in axes]}


def _convolution(problem, src, weights, bias):
    weights, function = weights.flatten(0, int(problem.has_group_axis)), getattr(F, f"conv{len(problem.axes)}d")
    return function(_padded(src, problem.axes), weights, bias, groups=problem.g, **_steps(problem.axes))


def _deconvolution(problem, src, weights, bias):
    weights = (weights if problem.has_group_axis else weights[None]).transpose(1, 2).flatten(0, 1)
    full = getattr(F, f"conv_transpose{len(problem.axes)}d")(src, weights, groups=problem.g, **_steps(problem.axes))
    ends = [(-a.before, a.before + a.input - extent) for a, extent in zip(problem.axes, full.shape[2:], strict=True)]
    grown = F.pad(full, [end for before, after in reversed(ends) for end in (0, max(after, 0))])
    dst = F.pad(grown, [end for before, after in reversed(ends) for end in (before, min(after, 0))])
    return dst if bias is None else dst + bias.reshape(-1, *[1] * len(problem.axes))


def _sparse(desc, name, t):
    values, columns = t[f"{name}[values]"], t[f"{name}[columns]"]
    if desc.encoding == "csr":
        return torch.sparse_csr_tensor(
            t[f"{name}[pointers]"], columns, values, desc.dims, check_invariants=True
        ).to_dense()
    return torch.sparse_coo_tensor(
        torch.stack([t[f"{name}[rows]"], columns]), values, desc.dims, check_invariants=True
    ).to_dense()


def _attention(problem, t):
    query, mask = t["query"], t.get("mask")
    key, value = (t[name].expand(len(query), -1, -1, -1) for name in ("key", "value"))
    if mask is not None and not mask.is_floating_point():
        mask = torch.where(mask != 0, 0.0, -torch.inf).double()
    if problem.causal:
        shape = query.shape[2], key.shape[2]
        seen = (
            causal_lower_right(*shape)._materialize()
            if problem.causal == "bottom_right"
            else torch.ones(shape).tril() != 0
        )
        if problem.window:
            seen = seen.triu((shape[1] - shape[0]) * (problem.causal == "bottom_right") - problem.window + 1)
        mask = torch.where(seen, torch.zeros((), dtype=query.dtype) if mask is None else mask, -torch.inf)
    return F.scaled_dot_product_attention(query, key, value, mask, scale=problem.scale, enable_gqa=True)


def _reduction(problem, src):
    algorithm, axes = problem.algorithm, problem.axes
    if algorithm == "mul":
        return functools.reduce(lambda x, axis: x.prod(axis, keepdim=True), axes, src)
    if not algorithm.startswith("norm"):
        return getattr(torch, {"max": "amax", "min": "amin"}.get(algorithm, algorithm))(src, axes, keepdim=True)
    total = torch.linalg.vector_norm(src, problem.p, axes, keepdim=True) ** problem.p
    total = total.clamp(min=problem.epsilon) if algorithm.endswith("max") else total + problem.epsilon
    return total if "power" in algorithm else total ** (1 / problem.p)


def _normalization(problem, t):
    src, scale, shift, eps = t["src"], t.get("scale"), t.get("shift"), problem.epsilon
    if problem.use_global_stats:  # PyTorch has these only for batch norm, so each group becomes a channel.
        groups = (src.transpose(0, 1) if problem.over == "batch" else src).reshape(1, t["variance"].numel(), -1)
        mean = t.get("mean", torch.zeros_like(t["variance"]))
        normal = F.batch_norm(groups, mean.detach().flatten(), t["variance"].detach().flatten(), eps=eps)
        normal = (
            normal.reshape(src.transpose(0, 1).shape).transpose(0, 1)
            if problem.over == "batch"
            else normal.reshape(src.shape)
        )
    elif problem.over == "batch":
        normal = torch.native_batch_norm(src, None, None, None, None, True, 0, eps)[0]
    elif problem.over == "group":
        normal = torch.group_norm(src, problem.groups, eps=eps)
    else:
        normal = (F.rms_norm if problem.is_rms else F.layer_norm)(src, src.shape[-1:], eps=eps)
    along = [-1 if axis == problem.channel_axis(problem.src) else 1 for axis in range(src.ndim)]
    dst = normal * (1 if scale is None else scale.reshape(along)) + (0 if shift is None else shift.reshape(along))
    return F.relu(dst + t.get("addend", 0)) if problem.fuse_relu else dst


def _pooling(problem, src):
    axes, kernel = problem.axes, [axis.kernel for axis in problem.axes]
    if problem.algorithm == "max":
        lowest = torch.finfo(src.dtype).min
        return getattr(F, f"max_pool{len(axes)}d")(_padded(src, axes, lowest), kernel, **_steps(axes))

    def sums(x):  # PyTorch's average has no dilation.
        ones = torch.ones(x.shape[1], 1, *kernel, dtype=x.dtype)
        return getattr(F, f"conv{len(axes)}d")(_padded(x, axes), ones, groups=x.shape[1], **_steps(axes))

    return sums(src) / (problem.taps if problem.algorithm == "avg_include_padding" else sums(torch.ones_like(src)))


def _lrn(problem, src):
    size, rank = 2 * problem.radius + 1, len(problem.window_axes)
    alpha = problem.alpha * size**rank / problem.summands
    if problem.algorithm == "across_channels":
        return F.local_response_norm(src[..., None], size, alpha, problem.beta, problem.k)[..., 0]
    squares = F.pad(src.square(), [problem.radius] * 2 * rank)
    return (
        src
        * (problem.k + alpha * (getattr(F, f"avg_pool{rank}d")(squares, size, 1) if rank else squares)) ** -problem.beta
    )


def _pad(problem, src):
    """An axis and a step at a time, because PyTorch reflects and wraps no further than the axis is long."""
    mode = {"edge": "replicate", "wrap": "circular"}.get(problem.mode, problem.mode)
    for axis, (before, after) in enumerate(problem.padding):
        lines = F.pad(src.movedim(axis, -1), (min(before, 0), min(after, 0)))
        flat, before, after = lines.reshape(1, lines.shape[:-1].numel(), lines.shape[-1]), max(before, 0), max(after, 0)
        if mode in ("constant", "replicate") or lines.shape[-1] == 1:
            flat = (
                F.pad(flat, (before, after), value=problem.value)
                if mode == "constant"
                else F.pad(flat, (before, after), "replicate")
            )
        else:
            step, margin = lines.shape[-1] - (mode == "reflect"), 0
            while margin < max(before, after):
                flat, margin = F.pad(flat, (step, step), mode), margin + step
            flat = F.pad(flat, (before - margin, after - margin))
        src = flat.reshape(*lines.shape[:-1], flat.shape[-1]).movedim(-1, axis)
    return src


def _rnn(problem, t):
    dims, outputs, last = problem.expected_dims(), [], {"dst_iter": {}, "dst_iter_c": {}}
    t = {name: torch.zeros(dims[name], dtype=torch.float64) for name in ("src_iter", "src_iter_c", "bias")} | t
    for direction in range(problem.directions):
        order = (lambda x: x.flip(0)) if problem.runs_backwards(direction) else (lambda x: x)
        inputs = order(t["src_layer"])
        for layer in range(problem.layers):
            own = {name: t[name][layer, direction] for name in t if name.startswith(("weights", "bias", "src_iter"))}
            h, c, states = own["src_iter"], own["src_iter_c"], []
            for step, x in enumerate(inputs):
                h, c = _cell(problem, own, x, h, c, t["attention"][step] if "attention" in t else 0)
                states.append(h)
            inputs, last["dst_iter"][layer, direction], last["dst_iter_c"][layer, direction] = torch.stack(states), h, c
        outputs.append(order(inputs))
    joined = torch.cat(outputs, -1) if problem.direction.endswith("concat") else functools.reduce(operator.add, outputs)
    stacked = {name: torch.stack([last[name][key] for key in sorted(last[name])]).reshape(dims[name]) for name in last}
    return {"dst_layer": joined, **stacked}


def _cell(problem, own, x, h, c, attention):
    """PyTorch's cells where it has them: the LSTM without peepholes, and the GRU that is linear before its reset."""
    w, u, bias = own["weights_layer"], own["weights_iter"], own["bias"]
    from_x, from_h = (torch.einsum("nc,cgh->gnh", *pair) for pair in ((x, w), (h, u)))
    if problem.activation:
        return ELTWISE[problem.activation.algorithm](from_x[0] + from_h[0] + bias[0], problem.activation.alpha, 0), c
    if problem.cell == "lstm":
        if "weights_peephole" in own or h.shape != c.shape:
            z, peephole = from_x + from_h + bias[:, None], own.get("weights_peephole", [0] * 3)
            c = (z[1] + peephole[1] * c).sigmoid() * c + (z[0] + peephole[0] * c).sigmoid() * z[2].tanh()
            h = (z[3] + peephole[2] * c).sigmoid() * c.tanh()
        else:
            h, c = torch.lstm_cell(x, (h, c), w.flatten(1).T, u.flatten(1).T, bias.flatten(), 0 * bias.flatten())
        return h @ own["weights_projection"] if "weights_projection" in own else h, c
    if problem.cell == "lbr_gru":
        reset_first, recurrent_bias = [1, 0, 2], torch.cat([0 * bias[0], 0 * bias[0], bias[3]])
        w, u = (each[:, reset_first].flatten(1).T for each in (w, u))
        return torch.gru_cell(x, h, w, u, bias[reset_first].flatten(), recurrent_bias), c
    update, reset = (from_x[:2] + from_h[:2] + bias[:2, None]).sigmoid()
    recurrent = reset * (from_h[2] + bias[3]) if problem.is_linear_before_reset else (reset * h) @ u[:, 2]
    return torch.lerp((from_x[2] + bias[2] + recurrent).tanh(), h, (1 - attention) * update), c
