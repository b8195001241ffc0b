"""benchdnn's notation for a chain of post-ops: "sum:0.5+relu+add:f32:per_oc"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from dnnl_runtime import post
from dnnl_runtime.config.notation import parse_number, split_chain
from dnnl_runtime.config.policies import Axes, parse_policy
from dnnl_runtime.config.tensors import describe_dense
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS, DepthwiseOp, PostOp

_NAMES = ("sum", "prelu", "select", "dw", *ELTWISE_ALGORITHMS, *BINARY_ALGORITHMS)
_WINDOW = re.compile(r"k([0-9]{1,9})s([0-9]{1,9})p([0-9]{1,9})")


class OperandSpec(NamedTuple):
    dtype: DataType
    policy: str
    layout: str

    @staticmethod
    def parse(dtype: str = "f32", policy: str = "common", layout: str = "any") -> OperandSpec:
        return OperandSpec(DataType.of(dtype), parse_policy(policy), layout)

    def desc(self, dst: Axes) -> MemoryDesc:
        return describe_dense(dst.varying(self.policy), self.dtype, self.layout)


class Reading(NamedTuple):
    """A post-op with tensor operands. Their dims follow from those of dst, so `on` completes it later."""

    name: str
    operands: tuple[OperandSpec, ...]

    def on(self, dst: Axes) -> PostOp:
        if self.name == "prelu":
            return post.prelu(dst.mask(self.operands[0].policy))
        descs = [operand.desc(dst) for operand in self.operands]
        return post.select(*descs) if self.name == "select" else post.binary(self.name, *descs)


Link: TypeAlias = PostOp | Reading


def parse_post_ops(text: str) -> list[Link]:
    return [_link(*link.split(":")) for link in split_chain(text)]


def post_ops_on(chain: Sequence[Link], dst: Axes) -> Iterator[PostOp]:
    for link in chain:
        yield link.on(dst) if isinstance(link, Reading) else link
        if isinstance(link, DepthwiseOp):
            dst = dst._replace(dims=(*dst.dims[:2], *(-(-extent // link.stride) for extent in dst.dims[2:])))


def _link(name: str, *fields: str) -> Link:
    if name.lower().startswith("binary_"):  # A bare "pow" is the eltwise one, so the binary one needs this prefix.
        return _binary(choose("a binary post-op", name, BINARY_ALGORITHMS, "binary_"), fields)
    name = choose("a post-op", name, _NAMES)
    if name in ELTWISE_ALGORITHMS:
        check(len(fields) <= 2, f"expected {name}[:alpha[:beta]]")
        return post.eltwise(name, *map(parse_number, fields))
    if name == "prelu":
        check(len(fields) <= 1, "expected prelu[:policy]")
        return Reading(name, (OperandSpec.parse("f32", *fields),))
    if name in BINARY_ALGORITHMS:
        return _binary(name, fields)
    return {"sum": _sum, "select": _select, "dw": _depthwise}[name](fields)


def _sum(fields: Sequence[str]) -> Link:
    scale, zero_point, dtype, *surplus = *fields, *("1", "0", "")[len(fields) :]
    check(not surplus and re.fullmatch(r"-?[0-9]{1,10}", zero_point), "expected sum[:scale[:zero_point[:dtype]]]")
    return post.sum(parse_number(scale), int(zero_point), dtype or None)


def _binary(name: str, fields: Sequence[str]) -> Link:
    check(len(fields) <= 3, f"expected {name}[:dtype[:policy[:tag]]], as in '{name}:f32:per_oc'")
    return Reading(name, (OperandSpec.parse(*fields),))


def _select(fields: Sequence[str]) -> Link:
    operand, condition, *surplus = (field.split(".") for field in (*fields, *("f32", "per_tensor")[len(fields) :]))
    is_sound = not surplus and len(operand) <= 3 and len(condition) <= 2
    check(is_sound, "expected select[:dtype[.policy[.tag]][:policy[.tag]]], for the operand and then the condition")
    return Reading("select", (OperandSpec.parse(*operand), OperandSpec.parse("s8", *condition)))


def _depthwise(fields: Sequence[str]) -> Link:
    window, dst, weights, bias, *surplus = *fields, *("", "f32", "f32", "")[len(fields) :]
    sizes = _WINDOW.fullmatch(window.lower())
    if surplus or not sizes:
        raise InvalidArguments("expected dw:kKsSpP[:dst[:weights[:bias]]] with their types, as in 'dw:k3s1p1:f32'")
    return post.depthwise(weights, bias or None, dst, *map(int, sizes.groups()))
