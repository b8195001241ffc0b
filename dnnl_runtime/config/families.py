"""The definition of each `op` of a [[problem]]: its shape notation, tensors, passes and op-specific keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dnnl_runtime.api import Engine
from dnnl_runtime.config import geometry, schema
from dnnl_runtime.config.geometry import MAX_SOURCES, Options, ParsedShape
from dnnl_runtime.config.keys import Key, Need, axis, choice, flag, number, numbers, read_signed, text, whole
from dnnl_runtime.config.notation import SIZE_KEYS, WINDOW_KEYS, DimsNotation, Pairs
from dnnl_runtime.config.onednn_names import ELTWISE_PARAMETERS
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.layout import MAX_RANK, DataType
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import BINARY_ALGORITHMS, BITWISE_ALGORITHMS, ELTWISE_ALGORITHMS
from dnnl_runtime.problems.accumulation import SCAN_ALGORITHMS, SCATTER_ALGORITHMS
from dnnl_runtime.problems.algorithms import USE_DST, USE_DST_ALGORITHMS
from dnnl_runtime.problems.attention import CAUSAL_ALIGNMENTS
from dnnl_runtime.problems.base import FORWARD_PROP_KINDS
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS
from dnnl_runtime.problems.lrn import LRN_ALGORITHMS
from dnnl_runtime.problems.movement import PAD_MODES
from dnnl_runtime.problems.ordering import ARG_REDUCTION_ALGORITHMS
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.randomness import DISTRIBUTIONS
from dnnl_runtime.problems.reduction import REDUCTION_ALGORITHMS
from dnnl_runtime.problems.resampling import RESAMPLING_ALGORITHMS
from dnnl_runtime.problems.rnn import ACTIVATIONS, DIRECTIONS, GATES
from dnnl_runtime.problems.softmax import SOFTMAX_ALGORITHMS


@dataclass(frozen=True)
class Family:
    function: str
    """The name of the descriptor function. For a family with `backward` passes, the pass's suffix is appended."""
    notation: Pairs | DimsNotation
    geometry: Callable[[Any, Options], ParsedShape]
    options: Mapping[str, Key] = field(default_factory=dict)
    """The op-specific keys. `geometry` receives all, and the descriptor function those that it has parameters for."""
    backward: Mapping[str, str] = field(default_factory=dict)
    """Maps each backward `prop_kind` to the suffix of the function's name."""
    main: tuple[str, ...] = ("src", "dst")
    """The tensors whose types a dtype such as "u8:s8:u8" lists. It is empty if their number varies, as for concat."""
    others: Mapping[str, str] = field(default_factory=dict)
    """Maps each other tensor to its default type, or to the main tensor whose type it shares."""
    free: tuple[str, ...] = ("dst",)
    """The tensors whose default layout is `any`."""
    channel_axis: int = 1
    lacks: tuple[str, ...] = ()
    forward: str = "_forward"
    """The suffix of the forward function's name, for a family with `backward` passes."""

    @cached_property
    def own_keys(self) -> dict[str, Key]:
        passes = choice("The pass", (*FORWARD_PROP_KINDS, *self.backward), FORWARD_PROP_KINDS[0])
        return {**({"prop_kind": passes} if self.backward else {}), **self.options}

    @cached_property
    def keys(self) -> dict[str, Key]:
        """Every key that can be swept, except `shape` and `batch`."""
        keys = schema.SWEPT | self.own_keys | schema.ATTRIBUTES
        return {name: key for name, key in keys.items() if name not in self.lacks}

    @cached_property
    def tensors(self) -> list[str]:
        """The tensor names that a per-tensor key, such as `dtype.src`, may use."""
        names = [*(self.main or (*(f"src{number}" for number in range(MAX_SOURCES)), "dst")), *self.others]
        return names + [f"diff_{name}" for name in names if self.backward]

    def function_name(self, options: Options) -> str:
        direction = self.backward.get(options["prop_kind"], self.forward) if self.backward else ""
        return self.function.format_map(options) + direction


def _algorithm(options: tuple[str, ...], default: str | None = None) -> dict[str, Key]:
    key = choice("What it computes", options, default)
    return {"algorithm": key if default else key.required()}


def _parameter(doc: str, position: int) -> Key:
    """Return the key for an eltwise function's alpha (position 0) or beta (position 1)."""
    takers = sorted(name for name, count in ELTWISE_PARAMETERS.items() if count > position)
    return number(doc).needing(
        f"one of {', '.join(takers)}", lambda keys: keys["algorithm"].removesuffix(USE_DST) in takers
    )


_NOT_DATA_ALONE = Need("a pass other than backward_data", lambda keys: keys["prop_kind"] != "backward_data")
_NORM = Need("a norm as the algorithm", lambda keys: keys["algorithm"].startswith("norm"))
_LAYER_BIAS = schema.BIAS.needing(*_NOT_DATA_ALONE)
_LINE_AXIS = {"axis": axis("The axis along which it works", -1)}
_BACKWARD = {"backward": "_backward"}
_DATA = {"backward_data": "_backward", **_BACKWARD}
_DATA_AND_WEIGHTS = {"backward_data": "_backward_data", "backward_weights": "_backward_weights"}
_PRODUCT = ("src", "weights", "dst")
_IMAGE = ("mb", "ic", *SIZE_KEYS)
_ONE_TENSOR = DimsNotation("2x64x56x56")
_UNBATCHED = MAX_RANK + 1
_NORMALIZATION = {
    "use_global_stats": flag("The mean and the variance are inputs"),
    "use_scale": flag("Multiplies by a scale per channel"),
    "use_shift": flag("Adds a shift per channel").needing(*_NOT_DATA_ALONE),
}
_WEIGHTED: dict[str, Any] = {"main": _PRODUCT, "others": {"bias": "f32"}, "free": _PRODUCT}
_RNN_OTHERS = {
    **dict.fromkeys(("src_iter", "dst_iter", "attention"), "src_layer"),
    **dict.fromkeys(("weights_iter", "weights_projection"), "weights_layer"),
    **dict.fromkeys(("src_iter_c", "dst_iter_c", "weights_peephole", "bias"), "f32"),
}

FAMILIES = {
    "arg_reduction": Family(
        "arg_reduction",
        DimsNotation("8x32000"),
        geometry.arg_reduction,
        {**_algorithm(ARG_REDUCTION_ALGORITHMS), **_LINE_AXIS, "last": flag("The last of equal elements wins")},
        main=("src",),
        others={"dst": "s64"},
    ),
    "attention": Family(
        "attention",
        DimsNotation("1x12x128x64:1x4x128x64:1x4x128x64:1x1x128x128", (3, 4)),
        geometry.attention,
        {
            "scale": number("Multiplies the scores; 1 / sqrt(depth) if left out"),
            "causal": choice("Hides later keys, with the mask aligned to this corner", CAUSAL_ALIGNMENTS),
            "window": whole("With causal, how many keys a query sees", 1),
            "use_lengths": flag("An input gives the number of keys of each batch entry").needing(
                "forward_inference", lambda keys: keys["prop_kind"] == "forward_inference"
            ),
        },
        _DATA,
        main=("query", "key", "value", "dst"),
        others={"mask": "query", "statistics": "f32", "lengths": "s32"},
        forward="",
        channel_axis=-1,
    ),
    "batch_normalization": Family(
        "batch_normalization",
        Pairs("mb1ic64ih56eps0.001", (*_IMAGE, "eps")),
        geometry.batch_normalization,
        {
            **_NORMALIZATION,
            "fuse_norm_relu": flag("Ends with a ReLU"),
            "fuse_norm_add_relu": flag("Ends with an addition and a ReLU"),
        },
        _DATA,
    ),
    "binary": Family(
        "binary",
        DimsNotation("2x64x56x56:1x64x1x1", (2, 3)),
        geometry.binary,
        _algorithm((*BINARY_ALGORITHMS, *BITWISE_ALGORITHMS, "select")),
        main=("src0", "src1", "dst"),
        others={"src2": "s8"},
    ),
    "concat": Family(
        "concat",
        DimsNotation("2x64x56x56:2x32x56x56", range(1, MAX_SOURCES + 1)),
        geometry.concat,
        {"axis": axis("The axis to join", 1)},
        main=(),
    ),
    "convolution": Family(
        "convolution",
        Pairs("mb1ic64ih56oc64kh3ph1", ("g", "mb", "ic", "oc", *WINDOW_KEYS)),
        geometry.convolution,
        {"bias": _LAYER_BIAS, **_algorithm(CONVOLUTION_ALGORITHMS, "auto")},
        _DATA_AND_WEIGHTS,
        **_WEIGHTED,
    ),
    "copy": Family(
        "copy",
        DimsNotation("8x64:4x64", (2,), _UNBATCHED),
        geometry.src_and_dst,
        {
            "starts": numbers("Per axis, the first index read", "1:63", read_signed),
            "steps": numbers("Per axis, the step between indices", "2:-1", read_signed),
        },
    ),
    "deconvolution": Family(
        "deconvolution",
        Pairs("mb1ic64ih28oc32kh4sh2ph1", ("g", "mb", "ic", "oc", *WINDOW_KEYS)),
        partial(geometry.convolution, transposed=True),
        {"bias": _LAYER_BIAS, **_algorithm(CONVOLUTION_ALGORITHMS, "auto")},
        _DATA_AND_WEIGHTS,
        **_WEIGHTED,
    ),
    "dft": Family(
        "dft",
        DimsNotation("100x400x1"),
        geometry.dft,
        {
            "axis": axis("The axis to transform", -2),
            "length": whole("The signal is cut or padded with zeros to this length", 1),
            "inverse": flag("From the spectrum to the signal"),
            "onesided": flag("The spectrum has only its first half"),
        },
    ),
    "eltwise": Family(
        "eltwise",
        _ONE_TENSOR,
        geometry.one_tensor,
        {
            **_algorithm((*ELTWISE_ALGORITHMS, *(name + USE_DST for name in USE_DST_ALGORITHMS))),
            "alpha": _parameter("The first parameter; the default gives the usual function", 0),
            "beta": _parameter("The second parameter", 1),
        },
        _DATA,
    ),
    "gather": Family(
        "gather",
        DimsNotation("30522x768:8x128", (2,), _UNBATCHED),
        geometry.gather,
        {"axis": axis("The axis that the indices replace", 0)},
        others={"indices": "s32"},
    ),
    "group_normalization": Family(
        "group_normalization",
        Pairs("g32mb1ic64ih56eps0.001", ("g", *_IMAGE, "eps")),
        geometry.group_normalization,
        _NORMALIZATION,
        _DATA,
    ),
    "grouped_matmul": Family(
        "grouped_matmul",
        DimsNotation("128x768:8x768x3072", (2, 3), _UNBATCHED),
        geometry.grouped_matmul,
        {
            "group_sizes": numbers("For a check or a timing; seeded if left out", "40:0:88", ConfigValue.integer),
            "bias": schema.BIAS,
            "bias_mask": whole("Of the bias: 1 to vary by group, 2 by column; both if left out", 0, 3).needing(
                "a bias", lambda keys: keys.get("bias")
            ),
        },
        main=_PRODUCT,
        others={"bias": "f32", "ends": "s32"},
        free=_PRODUCT,
        channel_axis=-1,
    ),
    "inner_product": Family(
        "inner_product",
        Pairs("mb1ic2048oc1000", (*_IMAGE, "oc")),
        geometry.inner_product,
        {"bias": _LAYER_BIAS},
        _DATA_AND_WEIGHTS,
        **_WEIGHTED,
    ),
    "layer_normalization": Family(
        "layer_normalization",
        DimsNotation("8x128x768"),
        geometry.one_tensor,
        {
            **_NORMALIZATION,
            "rms_norm": flag("RMS norm, which subtracts no mean"),
            "epsilon": number("Added to the variance", 1e-5),
            "statistics_tag": text("The layout of the mean and the variance; row-major if left out", "ba"),
            "scale_shift_dtype": text("The type of the scale and the shift", "bf16", DataType.of).needing(
                "a scale or a shift",
                lambda keys: keys.get("use_scale") or (keys.get("use_shift") and _NOT_DATA_ALONE.is_met(keys)),
            ),
        },
        _DATA,
    ),
    "lrn": Family(
        "lrn",
        Pairs("mb1ic96ih55ls5alpha0.0001beta0.75k1", (*_IMAGE, "ls", "alpha", "beta", "k")),
        geometry.lrn,
        _algorithm(LRN_ALGORITHMS, "across_channels"),
        _DATA,
    ),
    "matmul": Family(
        "matmul",
        DimsNotation("128x768:768x3072", (2, 3), batched_rank=3),
        geometry.matmul,
        {
            "bias": schema.BIAS,
            "bias_mask": whole("The axes along which the bias varies; the last if left out").needing(
                "a bias", lambda keys: keys.get("bias")
            ),
        },
        channel_axis=-1,
        **_WEIGHTED,
    ),
    "non_max_suppression": Family(
        "non_max_suppression",
        DimsNotation("1x80x8400"),
        geometry.non_max_suppression,
        {
            "max_per_class": whole("The most boxes that a class keeps", 0, 2**63 - 1),
            "centred": flag("A box is its centre, width and height"),
            "use_limit": flag("An argument limits the boxes of a class too"),
            "use_score_threshold": flag("Only scores above a threshold count"),
        },
        main=("boxes", "scores"),
        others=dict.fromkeys(("iou_threshold", "score_threshold"), "f32")
        | dict.fromkeys(("limit", "dst", "count"), "s64"),
    ),
    "pad": Family(
        "pad",
        _ONE_TENSOR,
        geometry.pad,
        {
            "before": numbers("Leading padding, for all axes or for each; negative crops", "0:0:1:1", read_signed, "0"),
            "after": numbers("Trailing padding, in the same form", "0:0:2:2", read_signed, "0"),
            "mode": choice("As in NumPy", PAD_MODES, "constant"),
            "value": number("The constant", 0).needing("the mode constant", lambda keys: keys["mode"] == "constant"),
        },
    ),
    "pooling": Family(
        "pooling",
        Pairs("mb1ic64ih112kh3sh2ph1", ("mb", "ic", *WINDOW_KEYS)),
        geometry.pooling,
        _algorithm(POOLING_ALGORITHMS, "max"),
        _DATA,
    ),
    "prelu": Family(
        "prelu",
        DimsNotation("2x64x56x56:1x64x1x1", (2,)),
        geometry.prelu,
        backward=_BACKWARD,
        main=_PRODUCT,
        free=("weights", "dst"),
    ),
    "random": Family(
        "random",
        _ONE_TENSOR,
        geometry.random,
        _algorithm(DISTRIBUTIONS, "uniform"),
        main=("dst",),
        others={"key": "s64"},
    ),
    "reduction": Family(
        "reduction",
        DimsNotation("2x64x56x56:2x64x1x1", (2,)),
        geometry.src_and_dst,
        {
            **_algorithm(REDUCTION_ALGORITHMS),
            "p": number("The power", 2).needing(*_NORM),
            "epsilon": number("Added to the sum, or its lower bound", 0).needing(*_NORM),
        },
    ),
    "reorder": Family(
        "reorder",
        _ONE_TENSOR,
        geometry.one_tensor,
        {"dst_engine": text("The device of dst, if it is another", "ocl", Engine)},
        free=(),
    ),
    "resampling": Family(
        "resampling",
        Pairs("mb1ic64ih28oh56", (*_IMAGE, "od", "oh", "ow")),
        geometry.resampling,
        _algorithm(RESAMPLING_ALGORITHMS, "nearest"),
        _DATA,
    ),
    "rnn": Family(
        "{cell}",
        Pairs("l2t50mb8sic512slc512dhc512dic512", ("l", "t", "mb", "sic", "slc", "dhc", "dic")),
        geometry.rnn,
        {
            "cell": choice("The kind of layer", GATES).required(),
            "direction": choice("The order of the steps", DIRECTIONS, "left2right"),
            "activation": choice("The function of a vanilla RNN; tanh if left out", ACTIVATIONS),
            "alpha": number("The slope").needing("the activation relu", lambda keys: keys.get("activation") == "relu"),
            "bias": schema.BIAS,
            "first_state": flag("The state before the first step is an input", default=True),
            "last_state": flag("The state after the last step is an output", default=True),
            "peephole": flag("Adds peepholes to an LSTM"),
            "projection": flag("Projects an LSTM's state to the width `dic`"),
            "diff_weights_overwrite": flag("Weight gradients are overwritten, not accumulated").needing(
                "the backward pass", lambda keys: keys["prop_kind"] == "backward"
            ),
        },
        _BACKWARD,
        main=("src_layer", "weights_layer", "dst_layer"),
        others=_RNN_OTHERS,
        free=("src_layer", "weights_layer", "dst_layer", *_RNN_OTHERS),
        channel_axis=-1,
    ),
    "scan": Family(
        "scan",
        DimsNotation("8x32000"),
        geometry.one_tensor,
        {
            **_algorithm(SCAN_ALGORITHMS, "sum"),
            **_LINE_AXIS,
            "exclusive": flag("Each result leaves out its own element"),
            "reverse": flag("Starts at the end"),
        },
    ),
    "scatter": Family(
        "scatter",
        DimsNotation("4096x64:8x1:8x64", (3,), _UNBATCHED),
        geometry.scatter,
        {
            **_algorithm(SCATTER_ALGORITHMS, "replace"),
            "axis": axis("The axis that the indices point along", 0),
            "keeps_dst": flag("There is no src, and dst is updated in place"),
        },
        others={"indices": "s32", "updates": "src"},
    ),
    "shuffle": Family(
        "shuffle",
        _ONE_TENSOR,
        geometry.one_tensor,
        {"group_size": whole("It divides the axis", 1).required(), "axis": axis("The axis to shuffle", 1)},
        _DATA,
    ),
    "softmax": Family(
        "softmax",
        DimsNotation("12x128x128"),
        geometry.one_tensor,
        {
            **_algorithm(SOFTMAX_ALGORITHMS, "accurate"),
            "axis": axis("The axis to normalize", -1),
            "inf_as_zero": flag("A row of nothing but -inf gives zeros").needing(
                "a forward pass", lambda keys: keys["prop_kind"] in FORWARD_PROP_KINDS
            ),
        },
        _DATA,
    ),
    "sum": Family(
        "sum",
        _ONE_TENSOR,
        geometry.weighted_sum,
        {"factors": numbers("One for each source", "1:0.5:2", ConfigValue.number, "1:1")},
        main=(),
        lacks=("scales",),
    ),
    "top_k": Family(
        "top_k",
        DimsNotation("8x32000"),
        geometry.top_k,
        {
            "k": whole("How many elements are kept; without it, the whole axis is sorted"),
            **_LINE_AXIS,
            "largest": flag("The largest come first", True),
        },
        others={"indices": "s64"},
        free=("dst", "indices"),
    ),
}
DRIVER_NAMES = {
    "bnorm": "batch_normalization",
    "conv": "convolution",
    "deconv": "deconvolution",
    "gnorm": "group_normalization",
    "ip": "inner_product",
    "lnorm": "layer_normalization",
    "pool": "pooling",
}


def family_name(op: ConfigValue) -> str:
    """Return the key in `FAMILIES` for an op, which may be given by the name of benchdnn's driver."""
    return DRIVER_NAMES.get(str(op.raw).strip().lower()) or op.choice(FAMILIES)
