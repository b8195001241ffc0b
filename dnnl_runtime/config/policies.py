"""benchdnn's policies, which say along which axes an operand, a scale or a zero point varies."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.config.notation import Dims
from dnnl_runtime.errors import check, choose

# Bit d of a mask stands for axis d.
_FIXED = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
}
_BY_GROUP = ("per_group", "per_group_oc")
POLICIES = (*_FIXED, "per_oc", "per_ocic", "per_tensor", *_BY_GROUP)


class Axes(NamedTuple):
    """A tensor's dims, and which of them are its channels."""

    dims: Dims
    output_channels: tuple[int, ...]
    input_channels: tuple[int, ...] = ()
    groups: int = 0
    """The number of groups, if this is the dst of a grouped matmul that groups rows."""

    def mask(self, policy: str) -> int:
        rank = len(self.dims)
        check(policy not in _BY_GROUP, f"the policy {policy} is for the post-ops of a grouped matmul that groups rows")
        named = {
            "per_oc": self.output_channels,
            "per_ocic": self.output_channels + self.input_channels,
            "per_tensor": range(rank),
        }
        if policy in named:  # Axes that a low-rank tensor lacks are ignored.
            return sum({1 << axis % rank for axis in named[policy] if -rank <= axis < rank})
        mask = int(_FIXED.get(policy, policy))
        check(mask < 2**rank, f"the policy {policy} names an axis beyond the {rank} of the tensor")
        return mask

    def varying(self, policy: str) -> Dims:
        """Return the dims of an operand that varies along the policy's axes and broadcasts along the others."""
        if policy in _BY_GROUP and self.groups:
            return (self.groups, 1, 1 if policy == "per_group" else self.dims[-1])
        mask = self.mask(policy)
        return tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(self.dims))


def parse_policy(text: str) -> str:
    """Validate a policy, which is a name or a decimal mask."""
    return text if text.isdecimal() and len(text) < 10 else choose("a policy", text, POLICIES)
