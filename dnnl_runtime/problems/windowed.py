"""What convolution and pooling share: windows over an image whose extents may come only with the execution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.window import WindowAxis, sized_window


@dataclass(frozen=True, kw_only=True)
class Windowed(Problem):
    """`with_descs` closes the open axes for which it is given an extent, and works out their padding."""

    has_runtime_dims_since = 3

    axes: tuple[WindowAxis, ...]
    padding_rule: str | None = field(default=None, repr=False)  # Tuning registries know problems by their repr.
    """How the padding of open axes with a stride follows from their extent: "same_upper" or "same_lower"."""

    @property
    def window_tensors(self) -> tuple[str, str]:
        """The argument over which the windows slide, and the one that has an element for each window."""
        raise NotImplementedError

    def with_descs(self, descs: Mapping[str, MemoryDesc], **changes: Any) -> Self:
        image = descs.get(self.window_tensors[0])
        if image and "axes" not in changes and any(axis.is_open for axis in self.axes):
            changes |= sized_window(self.axes, image.dims[2:], self.padding_rule)
        return super().with_descs(descs, **changes)
