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
    """Named ranks on the implementation list. Higher ranks are asked first, and any integer is a valid rank."""

    REFERENCE = 0
    GENERIC = 100
    TUNED = 200
    SPECIALIZED = 300


class Declined(Exception):
    """Raised by `Implementation.plan` to decline a problem. The message is the reason shown to the user."""


def require(condition: object, reason: str) -> None:
    """Decline the problem unless the condition holds."""
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Plan(ABC, Generic[P_co]):
    """How an implementation will solve a problem. Nothing is compiled until `build`.

    A subclass is a frozen dataclass that holds everything its kernel depends on, since equal plans share one kernel.
    """

    problem: P_co
    """The problem as asked, with every layout `any` resolved."""

    @property
    def scratchpad(self) -> int:
        """Bytes of temporary storage, which each execution gets as the argument "scratchpad"."""
        return 0

    @abstractmethod
    def build(self) -> Kernel: ...

    def describe(self) -> str:
        """Return one line about the plan, such as its tile sizes, for `explain`."""
        return ""

    def cache_blob_id(self) -> bytes:
        """Return a key that is equal for all plans for which this plan's cache blob is valid."""
        raise Unimplemented("this implementation has no cache blobs")

    def restore(self, cache_blob: bytes) -> Kernel:
        """Rebuild the kernel from the result of `Kernel.cache_blob`, without compiling."""
        raise Unimplemented("this implementation has no cache blobs")


class Implementation(ABC, Generic[P]):
    """One way to solve one family of problems on one kind of device."""

    name: str
    """The plugin's name and the implementation's, joined by a colon, as in "cpu_numba:brgemm_conv"."""
    device_kind: str
    rank: int
    family: type[P]
    features: Collection[Feature] = ()
    """The features that it supports. The core declines a problem with any other feature on its behalf."""
    interface: int = 2
    """The version of the plugin interface that it knows. The core declines newer problems on its behalf."""
    reads_quant_tags: bool = False
    """Whether it honours `Quant.tag`. If not, the core makes "any" row-major, and declines other tags for it."""

    @abstractmethod
    def plan(self, problem: P, device: Device) -> Plan[P]:
        """Return a plan, or raise `Declined`. Every `offset0` is 0 here; offsets come with the arguments."""
