"""The limits and features of a device.

Planning reads nothing else about the device, so a mask makes it plan exactly as a smaller device would.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from dnnl_runtime import DataType, InvalidArguments

INT32_REACH = 2**31 - 2**16
"""The largest element count that gets 32-bit indices. The margin is for tiles that extend past their tensor."""
DEVICE_TYPES = ("gpu", "accelerator", "cpu")
_WIDEST_ACCESS_BYTES = 16
_MINIMAL = {
    "type": "accelerator",
    "extensions": False,
    "int64": False,
    "svm": False,
    "out_of_order": False,
    "exact_division": False,
    "work_group_size": 16,
    "local_memory": 1024,
    "parameter_bytes": 1024,
    "tensor_cores": 0,
    "resident": False,
}
_MAY_BE_ZERO = ("local_memory", "tensor_cores")


@dataclass(frozen=True)
class Capabilities:
    type: str
    """One of `DEVICE_TYPES`. It decides which kernels are worth running, never which are correct."""
    compute_units: int
    vector_width: int
    """The number of floats in a native vector."""
    work_group_size: int
    local_memory: int
    global_memory: int
    max_allocation: int
    int64: bool
    svm: bool
    out_of_order: bool
    exact_division: bool
    """Whether division and square root can be rounded correctly."""
    extensions: tuple[str, ...]
    tensor_cores: int = 0
    """The NVIDIA architecture whose matrix instructions the driver takes: 90 for `wgmma`, 80 for `mma.sync`, or 0."""
    tensor_core_memory: int = 0
    """The bytes of local memory that a tensor-core kernel can use, which may be more than the driver reports."""
    tensor_core_refusal: str = ""
    """The driver's message, if it refused newer instructions or more local memory than the two fields above give."""

    resident: bool = False
    """Whether the work-groups of one kernel are known to see each other's stores, as the resident kernel needs."""
    parameter_bytes: int = 1024
    """The limit on the total size of a kernel's arguments. OpenCL's full profile guarantees this default."""
    kernel_group_size: int = INT32_REACH
    """The largest work-group that a compiled kernel allows.

    Planning must not read this field, because real drivers report the limit only after compiling.
    """

    def __post_init__(self) -> None:
        if not self.int64:
            object.__setattr__(self, "max_allocation", min(self.max_allocation, INT32_REACH))

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    @property
    def job_group_size(self) -> int:
        """The work-group size of the resident kernel.

        One such group fills a compute unit and leaves 128 registers for each work item.
        """
        return power_of_two_below(min(self.work_group_size, 512))

    def lanes(self, dtype: DataType) -> int:
        """Return how many elements a work item handles at once.

        That is one vector register on a CPU. On other devices it is one 16-byte access, but at most 8 elements.
        """
        if self.is_cpu:
            return power_of_two_below(min(self.vector_width, 16))
        return min(_WIDEST_ACCESS_BYTES // dtype.nbytes(1), 8)

    def masked(self, mask: str) -> Capabilities:
        """Return these capabilities restricted by a mask, such as "minimal,work_group_size=1".

        A mask can lower a limit but never raise one.
        """
        settings: dict[str, Any] = {}
        for entry in mask.replace(",", " ").split():
            settings |= _MINIMAL if entry == "minimal" else self._setting(entry)
        return dataclasses.replace(self, **{name: self._lowered(name, value) for name, value in settings.items()})

    def _setting(self, entry: str) -> dict[str, Any]:
        name, _, value = entry.partition("=")
        known = [each for each in vars(self) if each != "tensor_core_refusal"]
        if name not in known:
            raise InvalidArguments(f"the mask has {entry!r}, expected 'minimal' or one of {', '.join(known)}")
        if name == "type":
            if value in DEVICE_TYPES:
                return {name: value}
            expected = f"one of {', '.join(DEVICE_TYPES)}"
        elif isinstance(getattr(self, name), bool | tuple):
            if value == "no":
                return {name: False}
            expected = "'no'"
        else:
            least = 0 if name in _MAY_BE_ZERO else 1
            if value.isdecimal() and int(value) >= least:
                return {name: int(value)}
            expected = f"a number from {least} up"
        raise InvalidArguments(f"the mask sets {name} to {value!r}, expected {expected}")

    def _lowered(self, name: str, value: Any) -> Any:
        if name == "extensions":
            return ()
        return value if name == "type" else min(getattr(self, name), value)


def power_of_two_below(limit: int) -> int:
    """Return the largest power of two that does not exceed the limit, and at least 1."""
    return 1 << max(limit.bit_length() - 1, 0)


def power_of_two_above(count: int) -> int:
    """Return the smallest power of two that is at least the count."""
    return 1 << max(count - 1, 0).bit_length()
