"""The base class of convolution and pooling, which slide windows over an image that may have runtime dims."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.window import WindowAxis, sized_window


@dataclass(frozen=True, kw_only=True)
class Windowed(Problem):
    """A problem with sliding windows. `with_descs` fills in the size and padding of open axes once they are known."""

    has_runtime_dims_since = 3

    axes: tuple[WindowAxis, ...]
    padding_rule: str | None = field(default=None, repr=False)  # Not in the repr, the key in tuning registries.
    """"same_upper" or "same_lower", if the padding of a strided open axis must be computed at execution."""

    @property
    def window_tensors(self) -> tuple[str, str]:
        """The names of the argument that the windows slide over, and of the one that has an element per window."""
        raise NotImplementedError

    def with_descs(self, descs: Mapping[str, MemoryDesc], **changes: Any) -> Self:
        image = descs.get(self.window_tensors[0])
        if image and "axes" not in changes and any(axis.is_open for axis in self.axes):
            changes |= sized_window(self.axes, image.dims[2:], self.padding_rule)
        return super().with_descs(descs, **changes)
