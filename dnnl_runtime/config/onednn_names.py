"""Translates oneDNN's spellings, which benchdnn and verbose logs share, into config keys."""

from __future__ import annotations

import re
from typing import TypeAlias

from dnnl_runtime.config.notation import split_chain
from dnnl_runtime.errors import check
from dnnl_runtime.problems.algorithms import BINARY_ALGORITHMS, USE_DST

Keys: TypeAlias = dict[str, str]

ELTWISE_PARAMETERS = {
    **dict.fromkeys(("elu", "relu", "soft_relu", "swish"), 1),
    **dict.fromkeys(("clip", "clip_v2", "hardsigmoid", "hardswish", "linear", "pow"), 2),
}
"""How many of alpha and beta each function uses. In oneDNN's notation, an omitted one is 0."""

_FLAGS = {
    "G": "use_global_stats",
    "C": "use_scale",
    "H": "use_shift",
    "R": "fuse_norm_relu",
    "A": "fuse_norm_add_relu",
    "M": "rms_norm",
    "O": "diff_weights_overwrite",
}
_ALGORITHM_PREFIX = re.compile(r"^(binary|(de)?convolution|eltwise|lrn|pooling|reduction|resampling|softmax|pad)_")


def flags(letters: str) -> Keys:
    letters = "" if letters.lower() in ("none", "undef") else letters.upper()
    check(set(letters) <= _FLAGS.keys(), f"the flags are {letters[:40]!r}, expected some of {''.join(_FLAGS)}")
    return {_FLAGS[letter]: "true" for letter in letters}


def algorithm(name: str) -> Keys:
    name = re.sub(r"_dst$", USE_DST, _ALGORITHM_PREFIX.sub("", name.lower()))
    return {"algorithm": "accurate", "inf_as_zero": "true"} if name.endswith("inf_as_zero") else {"algorithm": name}


def cell(name: str) -> Keys:
    return {"cell": name if (name := name.lower()) == "vanilla_rnn" else name.removeprefix("vanilla_")}


def direction(name: str) -> Keys:
    name = name.lower().removeprefix("unidirectional_")
    return {"direction": f"bidirectional_{name}" if name in ("concat", "sum") else name}


def fpmath(text: str) -> Keys:
    """Translate MODE[:APPLY_TO_INT]. Integer weights are always decompressed here, so the second field is ignored."""
    mode, _, applies_to_integers = text.lower().partition(":")
    check(applies_to_integers in ("", "true", "false", "0", "1"), "expected MODE[:true|false]")
    return {"fpmath": mode}


def rounding(text: str) -> Keys:
    """Translate ARGUMENT:MODE pairs. Only the result has a rounding mode here, so the argument is ignored."""
    links = (link.rpartition(":") for link in split_chain(text.lower()))
    modes = {mode for _, _, mode in links} - {"environment"}
    check(len(modes) <= 1, "expected ARGUMENT:environment or ARGUMENT:stochastic")
    return {"rounding": modes.pop()} if modes else {}


def post_ops(chain: str) -> Keys:
    return {"post_ops": "+".join(_post_op(*link.split(":")) for link in split_chain(chain))}


def with_depthwise(keys: Keys, weights_dtype: str, bias_dtype: str) -> Keys:
    """Adapt the keys of a depthwise post-op. oneDNN omits its types, and calls the intermediate tensor dst."""
    if not re.search(r"\bdw:", keys.get("post_ops", "")):
        return keys
    types = f":{weights_dtype}:{bias_dtype}".rstrip(":")
    chain = re.sub(r"\b(dw:\w+)(:\w+)?", lambda dw: dw[1] + (dw[2] or ":f32") + types, keys["post_ops"])
    names = {"dst": "intermediate", "attr_post_op_dw_dst": "dst", "attr_post_op_dw_wei": "depthwise_weights"}
    scales = re.sub(r"\w+", lambda word: names.get(word[0].lower(), word[0]), keys.get("scales", ""))
    return keys | {"post_ops": chain, "scales": scales}


def _post_op(name: str, *fields: str) -> str:
    name = name.lower().removeprefix("eltwise_").removesuffix(USE_DST).removesuffix("_dst")
    name = name if name == "binary_pow" else name.removeprefix("binary_").replace("dw_", "dw:")
    if name.removeprefix("binary_") in BINARY_ALGORITHMS and len(fields) == 4:
        fields = (*fields[:2], fields[3])  # The fourth field has the strides, which make the tag redundant.
    if name != "relu":  # relu's default slope is already 0.
        fields += ("0",) * (ELTWISE_PARAMETERS.get(name, 0) - len(fields))
    return ":".join([name, *fields])
