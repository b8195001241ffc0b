"""The options of benchdnn's primitive drivers. Each is a function from its value to keys of a [[problem]].

It raises `InvalidArguments` for a value that benchdnn would refuse too, and `Unimplemented` for a valid value that is
not supported here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from dnnl_runtime.config import onednn_names as names
from dnnl_runtime.config.notation import split_chain
from dnnl_runtime.config.onednn_names import Keys
from dnnl_runtime.config.values import NUMBER
from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, choose
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.algorithms import ELTWISE_ALGORITHMS, USE_DST

Option: TypeAlias = Callable[[str], Keys]

_TYPE = "|".join(DataType)
_DIRECTIONS = {
    "fwd_b": {"prop_kind": "forward_training", "bias": "f32"},
    "fwd_d": {"prop_kind": "forward_training"},
    "fwd_i": {"prop_kind": "forward_inference"},
    "bwd_d": {"prop_kind": "backward_data"},
    "bwd_w": {"prop_kind": "backward_weights"},
    "bwd_wb": {"prop_kind": "backward_weights", "bias": "f32"},
    "bwd_dw": {"prop_kind": "backward"},
}


def to(key: str, *unset: str) -> Option:
    """Return an option that copies its value to `key`. "undef" and the values in `unset` leave the default."""
    return lambda text: {} if text.lower() in ("undef", *unset) else {key: text}


def switch(key: str) -> Option:
    return lambda text: {key: "true"} if choose("it", text, ("true", "false", "1", "0")) in ("true", "1") else {}


def per_tensor(key: str, *tensors: str) -> Option:
    """Return an option that takes one value for each tensor, separated by colons."""

    def translate(text: str) -> Keys:
        values = text.split(":")
        check(len(values) <= len(tensors), f"expected a value for each of {':'.join(tensors)}")
        given = zip(tensors, values, strict=False)
        return {f"{key}.{tensor}": value for tensor, value in given if value.lower() not in ("", "undef")}

    return translate


def per_source(key: str) -> Option:
    """Return an option that takes one value for all sources, or one for each, separated by colons."""
    return lambda text: (
        {f"{key}.src{n}": each for n, each in enumerate(text.split(":"))} if ":" in text else {key: text}
    )


def named(table: Mapping[str, Keys]) -> Option:
    return lambda text: table[choose("it", text, table)]


def algorithms(**synonyms: str) -> Option:
    return lambda text: names.algorithm(synonyms.get(text.lower(), text))


def lacking(*harmless: str) -> Option:
    """Return an unsupported option. It accepts only the `harmless` values, which request no special behaviour."""

    def translate(text: str) -> Keys:
        if text.lower() not in harmless:
            raise Unimplemented("it has no counterpart here")
        return {}

    return translate


direction_with_bias = named(_DIRECTIONS)
# Most drivers have no bias option in --dir and no separate weights pass. For them, FWD_B means FWD_D, and BWD_W and
# BWD_WB mean the full backward pass.
direction = named(
    _DIRECTIONS | {"fwd_b": _DIRECTIONS["fwd_d"]} | dict.fromkeys(("bwd_w", "bwd_wb"), _DIRECTIONS["bwd_dw"])
)


def types_of(configuration: str) -> list[str]:
    """Split a value of --cfg, such as "u8s8f32", into its types."""
    text = configuration.lower().removesuffix("_wino")
    check(re.fullmatch(f"({_TYPE})+", text), "expected types without colons, as in 'u8s8f32'")
    return re.findall(_TYPE, text)


def configuration(text: str) -> Keys:
    return {"dtype": ":".join(types_of(text))}


def encodings(text: str) -> Keys:
    keys = per_tensor("layout", "src", "weights", "dst")(text.lower())
    if any(layout.startswith("packed") for layout in keys.values()):
        raise Unimplemented("the encoding packed has no counterpart here")
    return {name: layout.replace("+", ":") for name, layout in keys.items()}


def grouped(text: str) -> Keys:
    """Translate --grouped. Its optional last field hints at the largest group, and no kernel here needs that."""
    fields = re.fullmatch(r"([01]):([0-9]{1,9}):([0-9]{1,9}(?:\+[0-9]{1,9})*)(?::[0-9]{1,9})?", text)
    if not fields:
        raise InvalidArguments("expected AXIS:GROUPS:SIZES[:LARGEST] with the axis 0 or 1, as in '0:3:8+0+24'")
    sizes = fields[3].split("+")
    check(len(sizes) == int(fields[2]), f"there are {len(sizes)} sizes for {int(fields[2])} groups")
    return {"_op": "grouped_matmul", "_grouped_axis": fields[1], "_group_sizes": ":".join(sizes)}


def dropout(text: str) -> Keys:
    fields = text.split(":")
    probability, seed, tag, offset, _on_host, *surplus = *fields, *("", "0", "any", "0", "")[len(fields) :]
    check(not surplus, "expected PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]")
    parts = ["mask"] * (tag != "undef") + ["offset"] * (offset != "0")
    keys = {"dropout": "+".join(parts) or "plain", "dropout_probability": probability, "dropout_seed": seed}
    keys |= {} if tag in ("any", "undef") else {"_dropout_tag": tag}
    return keys | ({"dropout_offset": offset} if offset != "0" else {})


def post_ops(chain: str) -> Keys:
    """Translate --attr-post-ops. Like benchdnn, ignore an eltwise op's third number, a scale before oneDNN 3.0."""
    links = (link.split(":") for link in split_chain(chain))
    return names.post_ops("+".join(":".join(link[:3] if _has_old_scale(link) else link) for link in links))


def _has_old_scale(fields: list[str]) -> bool:
    is_eltwise = names.algorithm(fields[0])["algorithm"].removesuffix(USE_DST) in ELTWISE_ALGORITHMS
    return is_eltwise and len(fields) == 4 and all(re.fullmatch(NUMBER, each.lower()) for each in fields[1:])


ATTRIBUTES: dict[str, Option] = {
    "attr-acc-mode": to("accumulation"),
    "attr-deterministic": switch("deterministic"),
    "attr-dropout": dropout,
    "attr-fpmath": names.fpmath,
    "attr-post-ops": post_ops,
    "attr-precomputed-reductions": to("precomputed_reductions"),
    "attr-rounding-mode": names.rounding,
    "attr-scales": to("scales"),
    "attr-scratchpad": to("scratchpad"),
    "attr-zero-points": to("zero_points"),
}
