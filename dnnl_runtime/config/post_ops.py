"""benchdnn's notation for a chain of post-ops: "sum:0.5+relu+add:f32:per_oc"."""

from __future__ import annotations

from dnnl_runtime import post
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS, PostOp

# Bit d of a mask says that the operand varies along axis d.
_MASKS = {"common": 0, "per_dim_0": 1, "per_dim_1": 2, "per_dim_01": 3, "per_dim_2": 4, "per_dim_3": 8}


def parse_post_ops(text: str, dst: Dims, channel_axis: int) -> list[PostOp]:
    links = [[field.strip() for field in link.split(":")] for link in text.split("+")] if text.strip() else []
    return [_post_op(name, fields, dst, channel_axis) for name, *fields in links]


def _post_op(name: str, fields: list[str], dst: Dims, channel_axis: int) -> PostOp:
    name = choose("a post-op", name, ("sum", *ELTWISE_ALGORITHMS, *BINARY_ALGORITHMS))
    if name == "sum":
        check(len(fields) <= 1, "expected sum[:scale]")
        return post.sum(_number(fields[0]) if fields else 1)
    if name in ELTWISE_ALGORITHMS:
        check(len(fields) <= 2, f"expected {name}[:alpha[:beta]]")
        return post.eltwise(name, *map(_number, fields))
    check(len(fields) <= 3, f"expected {name}[:dtype[:policy[:tag]]], as in '{name}:f32:per_oc'")
    dtype, policy, tag = *fields, *("f32", "common", "any")[len(fields) :]
    mask = _mask(policy, len(dst), channel_axis)
    dims = [extent if mask >> axis & 1 else 1 for axis, extent in enumerate(dst)]
    return post.binary(name, MemoryDesc(dims, dtype, tag))


def _mask(policy: str, rank: int, channel_axis: int) -> int:
    masks = _MASKS | {"per_oc": 1 << channel_axis % rank, "per_tensor": 2**rank - 1}
    is_number = policy.isdecimal() and len(policy) < 10
    mask = int(policy) if is_number else masks[choose("a post-op's policy", policy, masks)]
    check(mask < 2**rank, f"the policy {policy} names an axis beyond the {rank} of dst")
    return mask


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidArguments(f"a post-op's parameter is {text!r}, expected a number such as 0.5") from None
