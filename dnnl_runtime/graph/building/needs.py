"""What a trace asks of the caller, when a graph's structure depends on values that it does not have."""

from typing import Any

from dnnl_runtime.errors import Unimplemented

MOST_HOST_ELEMENTS = 1024
MOST_SYMBOLS = 16
"""In one tensor. It is enough for any shape, and in the graph each of them is an op."""


class NeedsInput(Exception):
    """The graph's structure depends on the values of this input."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cause = ""
        """The node that asked."""


class NeedsData(Unimplemented):
    """The graph's structure depends on values that kernels must work out first."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.path: list[Any] = []
        """The traced tensors from the one that the host cannot work out to the one that was asked for."""
