"""What a trace asks of the caller, when a graph's structure depends on values that it does not have."""

from dnnl_runtime.errors import Unimplemented

MOST_HOST_ELEMENTS = 1024


class NeedsInput(Exception):
    """The graph's structure depends on the values of this input."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cause = ""
        """The node that asked."""


class NeedsData(Unimplemented):
    """The graph's structure depends on values that only kernels can work out."""
