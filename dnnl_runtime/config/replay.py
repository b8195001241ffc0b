"""Translates a line of a verbose log into a [[problem]] that does the same work."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dnnl_runtime.config import onednn_names as names
from dnnl_runtime.config.families import FAMILIES, Family
from dnnl_runtime.config.inline import read_keys
from dnnl_runtime.config.notation import parse_dims, spell_dims
from dnnl_runtime.config.onednn_names import Keys
from dnnl_runtime.config.values import ConfigValue, Word
from dnnl_runtime.config.verbose_log import Logged
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import DataType

# Before oneDNN 3.5, an underscore followed the label and there were no strides.
_TENSOR = re.compile(
    rf"(?P<label>\w+?)[:_](?P<dtype>{'|'.join(DataType)}|undef):(?P<properties>\w*):(?P<kind>\w+):(?P<tag>\w*)"
    r"(?::(?P<strides>[0-9x]*))?:(?:f(?P<flags>[0-9]+))?(?::[\w:.]*?)?(?:_mask(?P<mask>[0-9]+))?"
)
_LABELS = {
    "data": ("src",),
    "diff": ("diff_src", "diff_dst"),
    "bia": ("bias",),
    "wei": ("weights",),
    "diff_wei": ("diff_weights",),
}
_IMPLIED = ("ws", "stats", "scale", "shift", "diff_scale", "diff_shift", "src_fused", "wei_fused", "bia_fused")
_RNN_SWITCHES = {
    "first_state": "src_iter",
    "last_state": "dst_iter",
    "peephole": "wei_peephole",
    "projection": "wei_proj",
}


class LoggedTensor(NamedTuple):
    label: str
    dtype: str
    layout: str
    mask: str | None


def replayed(logged: Logged) -> ConfigValue:
    """Return the [[problem]] of a line. Values that logs omit, such as the factors of a sum, get their defaults."""
    line = logged.fields
    with line.blamed():
        check(len(line.raw) == 6, "the line is cut off")
        kind, prop_kind, tensor_list, attributes, auxiliary, shape = line.raw
        op = choose("the primitive", "attention" if kind == "sdpa" else kind, FAMILIES)
        family, tensors = FAMILIES[op], [each for text in tensor_list.split() if (each := _tensor(text))]
        keys = {"prop_kind": prop_kind} if family.backward and (op, prop_kind) != ("attention", "undef") else {}
        for item in f"{auxiliary} {attributes}".split():
            key, _, text = item.partition(":")
            check(key in _ITEMS, f"{key[:40]} has no counterpart here")
            keys |= names.cell(text) if (op, key) == ("rnn", "alg") else _ITEMS[key](text)
        check(tensors, "it lists no tensors")
        keys |= _tensor_keys(family, tensors)
        shape, keys = _settled(op, shape, keys, tensors)
    usual = {f"{name}={key.default or False}".lower() for name, key in family.keys.items()}
    words = (f"{key}={text}" for key, text in keys.items())
    table = read_keys([word for word in words if word.lower() not in usual], line.place).raw
    runs = f", {logged.runs:,} run{'s' * (logged.runs > 1)}" if logged.runs else ""
    return line.holding({**table, "op": op, "shape": line.holding(shape), "name": line.key + runs})


def _tensor(text: str) -> LoggedTensor | None:
    found = _TENSOR.fullmatch(text)
    if not found:
        raise InvalidArguments(f"cannot read the tensor {text[:80]!r}")
    if found["dtype"] == "undef":
        return None
    if "a" in found["properties"] or found["kind"] == "any":
        layout = "any"
    else:
        has_gaps_in_blocks = found["strides"] and not found["tag"].islower()
        is_known = found["kind"] in ("blocked", "sparse") and found["flags"] == "0" and not has_gaps_in_blocks
        check(is_known or found["label"] in _IMPLIED, f"the layout of {text[:80]!r} cannot be written as a problem")
        layout = found["strides"] or found["tag"]
    return LoggedTensor(found["label"], found["dtype"], layout, found["mask"])


def _tensor_keys(family: Family, tensors: list[LoggedTensor]) -> Keys:
    named = dict(_named(family, tensors))
    main = family.main or tuple(named)
    dtypes = [named.get(name, tensors[0]).dtype for name in main]  # An unlogged tensor gets the first one's type.
    keys = {"dtype": ":".join(dtypes if len(set(dtypes)) > 1 else dtypes[:1])}
    for name, tensor in named.items():
        check(name in family.tensors, f"the tensor {name[:40]} has no counterpart here")
        like = named.get(name.removeprefix("diff_")) if name.startswith("diff_") else None
        if name == "bias":
            keys |= {"bias": tensor.dtype} | ({"bias_mask": tensor.mask} if tensor.mask else {})
        elif name not in main and tensor.dtype != (like and like.dtype):
            keys[f"dtype.{name}"] = tensor.dtype
        # Written as abx, a plain layout also fits a scalar, which is logged as "a".
        is_plain = "abcdefghijkl".startswith(tensor.layout)
        usual = like.layout if like else "any" if name in family.free else "abx"
        if tensor.layout != usual and not (is_plain and usual == "abx"):
            keys[f"layout.{name}"] = "abx" if is_plain else tensor.layout
    return keys


def _named(family: Family, tensors: list[LoggedTensor]) -> Iterator[tuple[str, LoggedTensor]]:
    numbers = itertools.count()
    for tensor in tensors:
        if tensor.label == "src" and "src0" in family.tensors:
            yield f"src{next(numbers)}", tensor
        elif tensor.label not in _IMPLIED:
            spelled = tensor.label.replace("wei_", "weights_").replace("_proj", "_projection")
            yield from ((name, tensor) for name in _LABELS.get(tensor.label, (spelled,)))


def _settled(op: str, shape: str, keys: Keys, listed: list[LoggedTensor]) -> tuple[str, Keys]:
    """Complete the shape and the keys with the op-specific facts that a line only implies."""
    tensors = {tensor.label: tensor for tensor in listed}
    match op:
        case "attention":
            query, key, *_ = map(parse_dims, f"{shape}:1".split(":"))
            shape += f":{spell_dims((*query[:3], *key[2:3]))}" if "mask" in tensors else ""
            keys["use_lengths"] = str("lengths" in tensors)
        case "convolution" if "wei_fused" in tensors:
            bias = tensors["bia_fused"].dtype if "bia_fused" in tensors else ""
            keys = names.with_depthwise(keys, tensors["wei_fused"].dtype, bias)
            keys["dtype.dst"] = tensors.get("src_fused", tensors["wei_fused"]).dtype
        case "eltwise" if "data" in tensors and "diff" in tensors:  # With a use_dst algorithm, "data" is dst.
            keys["layout.dst"] = tensors["data"].layout
        case "layer_normalization":
            if per_channel := tensors.get("scale", tensors.get("shift")):
                keys["scale_shift_dtype"] = per_channel.dtype
            tag = tensors["stats"].layout if "stats" in tensors else "any"
            if tag != "any" and not tag[:1].isdigit() and not "abcdefghijkl".startswith(tag):
                keys["statistics_tag"] = tag
        case "non_max_suppression":
            keys |= {f"use_{name}": str(name in tensors) for name in ("limit", "score_threshold")}
        case "pad":
            shape, _, padded = shape.partition(":")
            befores = (
                ConfigValue(Word(text), "before").integer(-(2**31)) for text in keys.get("before", "").split(":")
            )
            ends = zip(parse_dims(shape), befores, parse_dims(padded), strict=False)
            keys["after"] = ":".join(str(total - before - extent) for extent, before, total in ends) or "0"
        case "rnn":
            keys |= {key: str(label in tensors) for key, label in _RNN_SWITCHES.items()}
        case "scatter" if "src" not in tensors and "dst" in tensors:
            keys |= {"keeps_dst": "True", "dtype": tensors["dst"].dtype}
        case "sum":
            keys["factors"] = ":".join("1" for tensor in listed if tensor.label == "src")
    return shape, keys


def _post_ops(chain: str) -> Keys:
    """Translate logged post-ops. Unlike benchdnn, a log adds strides after a tag, and separates select by colons."""
    chain = re.sub(r"(binary_\w+:\w+:\w+):[a-l]+(?=:[0-9])", r"\1", chain)
    check(not re.search(r"binary_\w+(:\w+){4}", chain), "an operand's layout cannot be written as a problem")
    return names.post_ops(re.sub(r"(?<=binary_select:)[^+]*", lambda fields: fields[0].replace(":", ".", 2), chain))


def _dropout(text: str) -> Keys:
    tag, _seed_dtype, offset, *_ = *text.split(":"), "", "0"
    return {"dropout": "+".join(["mask"] * (tag != "undef") + ["offset"] * (offset == "1")) or "plain"}


def _as(key: str) -> Callable[[str], Keys]:
    return lambda text: {key: text.replace(":host_scalar", "")}


def _flag(key: str) -> Callable[[str], Keys]:
    return lambda text: {key: str(text != "0")}


def _per_axis(key: str) -> Callable[[str], Keys]:
    return lambda text: {key: text.replace("x", ":")}


_ITEMS: dict[str, Callable[[str], Keys]] = {
    "alg": lambda text: {"mode": text.removeprefix("pad_")} if text.startswith("pad_") else names.algorithm(text),
    "activation": lambda text: {} if text == "undef" else {"activation": text.removeprefix("eltwise_")},
    "direction": names.direction,
    "flags": names.flags,
    "msk": lambda text: {} if text in ("none", "buffer") else {"causal": text},
    **{key: _as(key) for key in ("alpha", "beta", "axis", "k", "length", "max_per_class", "p", "value", "window")},
    **{key: _flag(key) for key in ("centred", "exclusive", "inverse", "largest", "last", "onesided", "reverse")},
    **{key: _per_axis(key) for key in ("before", "starts", "steps")},
    "eps": _as("epsilon"),
    "group": _as("group_size"),
    "scl": _as("scale"),
    "attr-acc-mode": _as("accumulation"),
    "attr-deterministic": _flag("deterministic"),
    "attr-dropout": _dropout,
    "attr-fpmath": names.fpmath,
    "attr-post-ops": _post_ops,
    "attr-precomputed-reductions": _as("precomputed_reductions"),
    "attr-quantize-src": _as("quantize_src"),
    "attr-rounding-mode": names.rounding,
    "attr-scales": _as("scales"),
    "attr-scratchpad": _as("scratchpad"),
    "attr-wrap": _flag("wrap"),
    "attr-zero-points": _as("zero_points"),
}
