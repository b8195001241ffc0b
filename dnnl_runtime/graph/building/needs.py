"""The exceptions that tracing raises when a graph's structure depends on values that it does not have."""

from typing import Any

from dnnl_runtime.errors import Unimplemented

MOST_HOST_ELEMENTS = 1024
MOST_SYMBOLS = 16
"""The most symbols in one constant. That is enough for any shape, and each of them costs an op in the graph."""


class NeedsInput(Exception):
    """The graph's structure depends on the values of this input."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cause = ""
        """The node that needed the values."""


class NeedsData(Unimplemented):
    """The graph's structure depends on values that kernels must work out first."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.path: list[Any] = []
        """The chain of traced tensors from the one that the host cannot evaluate to the one that was requested."""
