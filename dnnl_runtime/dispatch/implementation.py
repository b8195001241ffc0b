"""What a plugin registers: implementations, which turn problems into plans."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Generic, TypeVar

from dnnl_runtime.device import Device, Kernel
from dnnl_runtime.errors import Unimplemented

if TYPE_CHECKING:
    from dnnl_runtime.problems import Feature, Problem

P = TypeVar("P", bound="Problem")
P_co = TypeVar("P_co", bound="Problem", covariant=True)


class Rank(IntEnum):
    """Landmarks on the implementation list. Higher ranks are asked first; any integer is a rank."""

    REFERENCE = 0
    GENERIC = 100
    TUNED = 200
    SPECIALIZED = 300


class Declined(Exception):
    """Raised by `Implementation.plan`, with the reason that the user will read."""


def require(condition: object, reason: str) -> None:
    """Decline the problem unless the condition holds."""
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Plan(ABC, Generic[P_co]):
    """How an implementation will solve a problem; nothing is compiled yet.

    Subclasses are frozen dataclasses that hold all that shapes their kernel: equal plans share one.
    """

    problem: P_co
    """The problem as asked, with every `any` resolved."""

    @property
    def scratchpad(self) -> int:
        """Bytes of temporary storage, which each execution gets as the argument "scratchpad"."""
        return 0

    @abstractmethod
    def build(self) -> Kernel: ...

    def describe(self) -> str:
        """Tiles and the like, in one line for `explain`."""
        return ""

    def cache_blob_id(self) -> bytes:
        """A key that is equal wherever this plan's cache blob is valid."""
        raise Unimplemented("this implementation has no cache blobs")

    def restore(self, cache_blob: bytes) -> Kernel:
        """The kernel from what its `cache_blob` returned, without compiling."""
        raise Unimplemented("this implementation has no cache blobs")


class Implementation(ABC, Generic[P]):
    """One way to solve one family of problems on one kind of device."""

    name: str
    """Plugin, colon, name: "cpu_numba:brgemm_conv"."""
    device_kind: str
    rank: int
    family: type[P]
    features: Collection[Feature] = ()
    """What it handles; the core declines the rest on its behalf."""
    interface: int = 2
    """The version of the plugin interface whose problems it understands; the core declines later ones on its behalf."""
    reads_quant_tags: bool = False
    """Whether it heeds `Quant.tag`. If not, the core makes "any" row-major, and declines other tags on its behalf."""

    @abstractmethod
    def plan(self, problem: P, device: Device) -> Plan[P]:
        """A plan, or `Declined`. Every `offset0` is 0 here: offsets arrive with the arguments."""
