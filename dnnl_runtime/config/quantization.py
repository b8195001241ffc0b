"""benchdnn's notation for scales and zero points: "src:common:0.5+wei:per_ocic:f16:32x1"."""

from __future__ import annotations

import re
from typing import NamedTuple

from dnnl_runtime.config.notation import DIMS, Dims, parse_dims, split_chain
from dnnl_runtime.config.policies import Axes, parse_policy
from dnnl_runtime.config.values import NUMBER
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Quant

_MODES = {"mx": "dynamic_mx", "dynamic_mx": "dynamic_mx", "dynamic_fp": "dynamic_fp"}
_LINK = re.compile(
    rf"(?P<tensor>\w+):(?P<policy>\w+)(?::(?P<value>{NUMBER}))?(?::(?P<dtype>(?!dynamic)[a-z]\w*))?"
    rf"(?::(?P<groups>{DIMS.pattern}))?(?::(?P<mode>dynamic_mx|dynamic_fp))?"
)


class QuantSpec(NamedTuple):
    """The scales, or the zero points, of one tensor."""

    tensor: str
    policy: str
    value: float | None
    """The value that a check fills them with, instead of random values."""
    dtype: DataType | None
    groups: Dims
    mode: str

    def on(self, tensor: Axes) -> Quant:
        return Quant(tensor.mask(self.policy), self.groups, self.dtype, self.mode)


def parse_quantization(text: str) -> list[QuantSpec]:
    return list(map(_link, split_chain(text.lower())))


def _link(text: str) -> QuantSpec:
    link = _LINK.fullmatch(text)
    if not link:
        form = "tensor:policy[:value][:dtype][:groups], as in 'weights:per_oc' or 'src:common:0.5'"
        raise InvalidArguments(f"cannot read {text[:80]!r}: expected {form}")
    return QuantSpec(
        tensor=link["tensor"],
        policy="per_tensor" if link["policy"] in _MODES else parse_policy(link["policy"]),
        value=float(link["value"]) if link["value"] else None,
        dtype=DataType.of(link["dtype"]) if link["dtype"] else None,
        groups=parse_dims(link["groups"]) if link["groups"] else (),
        mode=link["mode"] or _MODES.get(link["policy"], "static"),
    )
