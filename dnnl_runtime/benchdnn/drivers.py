"""benchdnn's primitive drivers: the op that each stands for, its options and its defaults."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from dnnl_runtime.benchdnn import options as o
from dnnl_runtime.benchdnn import settling
from dnnl_runtime.benchdnn.options import Option
from dnnl_runtime.config import onednn_names as names
from dnnl_runtime.config.onednn_names import Keys
from dnnl_runtime.errors import check


@dataclass(frozen=True)
class Driver:
    op: str
    options: Mapping[str, Option]
    """If two options set the same key, the later one in this mapping wins."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The default values of options, where benchdnn's differ from those of configs."""
    settle: Callable[[Keys], Keys] = dict
    """Derives the keys that depend on several options.

    Its input also has "shape", "engine" and private keys such as "_l", which start with an underscore. The private key
    "_op" names an op to run instead of the driver's own.
    """
    skips_invalid: bool = False
    """Whether to skip invalid problems. oneDNN's batch files for some drivers sweep over incompatible values."""


def _rnn_configuration(text: str) -> Keys:
    """Translate the RNN driver's --cfg.

    One type applies to all tensors, a second to the bias, and a third to the cell state. Four types describe an int8
    layer: src_iter, src_layer, dst_iter and dst_layer.
    """
    types = o.types_of(text)
    if len(types) == 4:
        tensors = ("src_iter", "src_layer", "dst_iter", "dst_layer", "weights_layer")
        return {"bias": "f32"} | {f"dtype.{name}": each for name, each in zip(tensors, [*types, "s8"], strict=True)}
    check(len(types) < 4, "expected up to four types")
    state, bias, cell_state = types[0], types[1 % len(types)], types[2 % len(types)]
    return {"dtype": state, "bias": bias, "dtype.src_iter_c": cell_state, "dtype.dst_iter_c": cell_state}


def _count(key: str) -> Option:
    def translate(text: str) -> Keys:
        check(re.fullmatch("[0-9]{1,9}", text), "expected a whole number")
        return {key: text} if int(text) else {}

    return translate


_PRODUCT = ("src", "weights", "dst")
_MB = {"mb": _count("mb")}
_DIR = {"dir": o.direction}
_IN_PLACE = {"inplace": o.switch("in_place")}
_TRAINING = {"dir": "FWD_D"}
_STRIDES = {"strides": o.per_tensor("layout", "src", "dst")}
_DATA = {**_DIR, "dt": o.to("dtype"), "tag": o.to("layout"), **_STRIDES}
_NORMALIZATION = {**_DATA, "tag": o.per_tensor("layout", "src", "dst"), "flags": names.flags, **_IN_PLACE}
_DST = {"ddt": o.to("dtype.dst"), "dtag": o.to("layout.dst")}
_SRC_AND_DST = {"sdt": o.to("dtype.src"), "stag": o.to("layout.src"), **_DST, **_STRIDES}
_SOURCES = {"sdt": o.per_source("dtype"), "stag": o.per_source("layout"), **_DST}
_WEIGHTED = {
    "dt": o.to("dtype"),
    "cfg": o.configuration,
    **dict.fromkeys(("bia-dt", "bia_dt"), o.to("bias")),
    **{f"{letter}tag": o.to(f"layout.{name}") for letter, name in zip("swd", _PRODUCT, strict=True)},
    "strides": o.per_tensor("layout", *_PRODUCT),
}
_LAYER = {"dir": o.direction_with_bias, **_WEIGHTED}
_CONVOLUTION = {**_LAYER, "alg": o.algorithms(wino="winograd"), **_MB}
_MASK = o.named(
    {
        "none": {},
        **{name: {"_mask": name} for name in ("buffer", "buffer_1d", "buffer_2d")},
        **{f"causal_{corner}": {"causal": corner} for corner in ("top_left", "bottom_right")},
    }
)
_HAS_GAPS = {"_has_gaps": "true"}
_SCALE = o.named(dict.fromkeys(("none", "library", "mul", "div"), Keys()))  # All of them mean 1 / sqrt(depth).

DRIVERS = {
    "binary": Driver(
        "binary",
        {
            "sdt": o.per_tensor("dtype", "src0", "src1", "src2"),
            "stag": o.per_tensor("layout", "src0", "src1", "src2"),
            **_DST,
            "strides": o.per_tensor("layout", "src0", "src1", "dst"),
            "alg": names.algorithm,
            **_IN_PLACE,
        },
        {"alg": "ADD", "stag": "abx:any"},
    ),
    "bnorm": Driver(
        "batch_normalization",
        {**_NORMALIZATION, **_MB, "check-alg": o.lacking("alg_auto"), "debug-check-ws": o.lacking("false")},
        _TRAINING,
    ),
    "concat": Driver("concat", {**_SOURCES, "axis": o.to("axis")}, {"ddt": "f32", "dtag": "any"}),
    "conv": Driver("convolution", _CONVOLUTION, {"dir": "FWD_B", "alg": "DIRECT"}, settling.convolution),
    "deconv": Driver("deconvolution", _CONVOLUTION, {"dir": "FWD_B", "alg": "DIRECT"}),
    "eltwise": Driver(
        "eltwise",
        {**_DATA, "alg": names.algorithm, "alpha": o.to("alpha"), "beta": o.to("beta"), **_MB, **_IN_PLACE},
        {**_TRAINING, "alg": "RELU", "alpha": "0", "beta": "0"},
        settling.eltwise,
        skips_invalid=True,
    ),
    "gnorm": Driver("group_normalization", {**_NORMALIZATION, **_MB, "check-alg": o.lacking("alg_auto")}, _TRAINING),
    "ip": Driver("inner_product", {**_LAYER, **_MB}, {"dir": "FWD_B"}),
    "lnorm": Driver(
        "layer_normalization",
        {
            **_NORMALIZATION,
            "ss_dt": o.to("scale_shift_dtype"),
            "stat_tag": o.to("statistics_tag", "any", "abx"),
            "check-alg": o.lacking("alg_auto"),
        },
        _TRAINING,
    ),
    "lrn": Driver(
        "lrn", {**_DATA, "alg": o.algorithms(across="across_channels", within="within_channel"), **_MB}, _TRAINING
    ),
    "matmul": Driver(
        "matmul",
        {
            **_WEIGHTED,
            "bia_mask": o.to("bias_mask"),
            "runtime_dims_masks": o.per_tensor("runtime_dims", "src", "weights"),
            "encoding": o.encodings,
            "grouped": o.grouped,
        },
        {"bia_mask": "2"},
        settling.matmul,
    ),
    "pool": Driver(
        "pooling",
        {
            **_DATA,
            "cfg": o.configuration,
            "alg": o.algorithms(avg_np="avg_exclude_padding", avg_p="avg_include_padding"),
            **_MB,
        },
        _TRAINING,
        settling.pooling,
    ),
    "prelu": Driver(
        "prelu",
        {
            **_DIR,
            "sdt": lambda text: o.per_tensor("dtype", "src", "weights")(text) | {"dtype": text.partition(":")[0]},
            "stag": o.per_tensor("layout", "src", "weights"),
            "strides": o.per_tensor("layout", *_PRODUCT),
        },
        _TRAINING,
    ),
    "reduction": Driver(
        "reduction",
        {**_SRC_AND_DST, "alg": names.algorithm, "p": o.to("p"), "eps": o.to("epsilon")},
        {"alg": "SUM", "p": "1"},
    ),
    "reorder": Driver(
        "reorder",
        {
            **_SRC_AND_DST,
            "runtime-dim-mask": _count("runtime_dims"),
            "cross-engine": o.named({way: {"_cross": way} for way in ("none", "cpu2gpu", "gpu2cpu")}),
            "oflag": o.lacking(),
        },
        settle=settling.reorder,
    ),
    "resampling": Driver(
        "resampling",
        {**_DATA, "sdt": o.to("dtype.src"), "ddt": o.to("dtype.dst"), "alg": names.algorithm, **_MB},
        _TRAINING,
    ),
    "rnn": Driver(
        "rnn",
        {
            "prop": o.direction,
            "cfg": _rnn_configuration,
            "tag": o.per_tensor("layout", "src_layer", "weights_layer", "dst_layer"),
            "alg": names.cell,
            "direction": names.direction,
            "activation": o.to("activation"),
            "scaling": o.named({policy: {"_scaling": policy} for policy in ("common", "per_oc")}),
            "scaling-proj": o.named({policy: {"_scaling_projection": policy} for policy in ("common", "per_oc")}),
            "with-peephole": o.switch("peephole"),
            "with-projection": o.switch("projection"),
            "flags": names.flags,
            "l": _count("_l"),
            "t": _count("_t"),
            **_MB,
            "skip-nonlinear": o.lacking("false", "0"),
            "trivial-strides": o.named({"true": {}, "1": {}, **dict.fromkeys(("false", "0"), _HAS_GAPS)}),
        },
        {"cfg": "f32", "alg": "VANILLA_RNN", "activation": "RELU"},
        settling.rnn,
        skips_invalid=True,
    ),
    "sdpa": Driver(
        "attention",
        {
            **_DIR,
            "dt": o.to("dtype"),
            "mdt": o.to("dtype.mask"),
            **{f"{name[0]}tag": o.to(f"layout.{name}") for name in ("query", "key", "value", "dst")},
            **dict.fromkeys(("mask", "mask_type"), _MASK),
            **dict.fromkeys(("scale", "scale_type"), _SCALE),
            "kv_head_number": _count("_kv_heads"),
        },
        settle=settling.attention,
    ),
    "shuffle": Driver(
        "shuffle", {**_DATA, "axis": o.to("axis"), "group": o.to("group_size")}, {**_TRAINING, "group": "1"}
    ),
    "softmax": Driver(
        "softmax",
        {
            **_DIR,
            **_SRC_AND_DST,
            "alg": o.algorithms(softmax="accurate", logsoftmax="log"),
            "axis": o.to("axis"),
            **_MB,
            **_IN_PLACE,
        },
        {**_TRAINING, "axis": "1"},
    ),
    "sum": Driver(
        "sum",
        {**_SOURCES, "scales": o.to("factors"), **_IN_PLACE},
        {"sdt": "f32:f32", "ddt": "f32", "dtag": "any", "scales": "1"},
        settling.weighted_sum,
    ),
}
