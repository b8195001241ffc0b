"""The options of a session. Any object with the attributes of ONNX Runtime's `SessionOptions` is accepted."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnl_runtime.device.resources import available_cores
from dnnl_runtime.errors import check
from dnnl_runtime.layout import integer
from dnnl_runtime.onnx.session.companion import check_holds_no_weights

_WRITING_FILES = {
    "optimized_model_filepath": "a compiled model is cached by itself, and `session.compiled_model.save` writes one",
    "enable_profiling": "`dnnl_runtime.graph.Profile` times a model's steps",
}


@dataclass
class SessionOptions:
    """Session options for applications without the onnxruntime package. Its `SessionOptions` work as well."""

    intra_op_num_threads: int = 0
    """The number of threads. 0 means `dnnl_runtime.get_num_threads()`."""
    use_deterministic_compute: bool = False


class Honoured(NamedTuple):
    """The options that have an effect on a session."""

    threads: int
    is_deterministic: bool
    may_use_cpu: bool

    @classmethod
    def of(cls, options: Any) -> Honoured:
        name = type(options).__name__
        check(hasattr(options, "intra_op_num_threads"), f"sess_options is a {name}, expected SessionOptions")
        check_holds_no_weights(options)
        for attribute, advice in _WRITING_FILES.items():
            if getattr(options, attribute, None):
                warnings.warn(f"SessionOptions.{attribute} writes no file here; {advice}", stacklevel=3)
        return cls(
            max(0, min(integer("intra_op_num_threads", options.intra_op_num_threads), available_cores())),
            bool(getattr(options, "use_deterministic_compute", False)),
            _entry(options, "session.disable_cpu_ep_fallback") != "1",
        )


def _entry(options: Any, key: str) -> str:
    with suppress(AttributeError, RuntimeError):  # ONNX Runtime raises RuntimeError if the key is not set.
        return str(options.get_session_config_entry(key))
    return ""
