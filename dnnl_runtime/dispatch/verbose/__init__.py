"""`ONEDNN_VERBOSE`: a line on standard output for each refusal, creation and execution, in oneDNN's format."""

from dnnl_runtime.dispatch.verbose.log import set_verbose, verbose

__all__ = ["set_verbose", "verbose"]
