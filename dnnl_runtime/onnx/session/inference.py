"""`InferenceSession`, with the same methods and behaviour as ONNX Runtime's."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnl_runtime.device.host import own_threads
from dnnl_runtime.errors import Error, InvalidArguments, Unimplemented, check, suggest
from dnnl_runtime.onnx.compiled_model import CompiledModel, compile
from dnnl_runtime.onnx.metadata import PortInfo
from dnnl_runtime.onnx.session.binding import IOBinding
from dnnl_runtime.onnx.session.companion import also_as, check_holds_no_weights, their, watch_options
from dnnl_runtime.onnx.session.options import Honoured, SessionOptions
from dnnl_runtime.onnx.session.providers import ProviderOptions, Providers, chosen
from dnnl_runtime.onnx.session.values import NodeArg, as_ort_value, fed, type_name

_NO_VERSION = 2**63 - 1

watch_options()


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A replacement for `onnxruntime.InferenceSession`. Threads may share it, and it can be pickled.

    Extra keywords are accepted and ignored. In ONNX Runtime they control only its optimiser and its retries.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        watch_options()
        kind = type(path_or_bytes).__name__
        check(isinstance(path_or_bytes, str | bytes | os.PathLike), f"the model is a {kind}, expected a path or bytes")
        # These three are private in ONNX Runtime's sessions, but applications read them anyway.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = (their("SessionOptions") or SessionOptions)() if sess_options is None else sess_options
        self._honoured = Honoured.of(self._sess_options)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.join(os.getcwd(), path_or_bytes)
        self._load(providers, provider_options)

    @property
    def compiled_model(self) -> CompiledModel:
        """The underlying `CompiledModel`, for methods that ONNX Runtime lacks, such as `explain` and `save`."""
        return self._compiled

    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        """Return a list of the named outputs, or of all for None. Each input is an array, a list or an OrtValue."""
        if run_options is not None:
            check_holds_no_weights(run_options)
            if getattr(run_options, "terminate", False):
                raise also_as("Fail", Error("the run was not started, since RunOptions.terminate is set"))
        token = own_threads.set(self._honoured.threads)
        try:
            names = self._checked_outputs(output_names)
            outputs = self._compiled(self._checked_inputs(input_feed))
        except Error as error:
            raise also_as("InvalidArgument" if isinstance(error, InvalidArguments) else "Fail", error) from None
        finally:
            own_threads.reset(token)
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self, output_names: Iterable[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        return list(map(as_ort_value, InferenceSession.run(self, output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run the model on another thread, which then calls `callback(outputs, user_data, error)`.

        `error` is the text of the error, or empty on success.
        """
        names, inputs = self._checked_outputs(output_names), self._checked_inputs(input_feed)

        def work() -> None:
            try:
                outputs, complaint = InferenceSession.run(self, names, inputs, run_options), ""
            except Exception as error:  # Otherwise the caller would wait for the callback for ever.
                outputs, complaint = [], str(error) or repr(error)
            callback(outputs, user_data, complaint)

        threading.Thread(target=copy_context().run, args=[work]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self._feeds, self._compiled.output_names)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        check(isinstance(iobinding, IOBinding), f"got a {type(iobinding).__name__}, expected one from io_binding()")
        iobinding.run_by(lambda names, inputs: InferenceSession.run(self, names, inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """List the inputs that have no initializer."""
        return list(map(_node_arg, self._compiled.metadata.inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._compiled.metadata.overridable))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._outputs))

    def get_modelmeta(self) -> ModelMetadata:
        own = self._compiled.metadata
        texts = own.producer_name, own.graph_name, own.domain, own.description, own.graph_description
        return ModelMetadata(*texts, _NO_VERSION if own.version is None else own.version, dict(own.properties))

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """List the providers in use: the GPU provider, if one was chosen, and then the CPU provider."""
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        self._load(providers, provider_options)

    def disable_fallback(self) -> None:
        """Do nothing. A failed run is never retried on another provider."""

    def enable_fallback(self) -> None:
        """Do nothing. A failed run is never retried on another provider."""

    def end_profiling(self) -> str:
        """Return an empty file name, since no profile is written."""
        return ""

    def __getstate__(self) -> dict[str, Any]:
        """Replace the session's options with our own class, since ONNX Runtime's cannot be pickled."""
        return {**vars(self), "_sess_options": SessionOptions(self._honoured.threads, self._honoured.is_deterministic)}

    def _load(self, providers: Providers, provider_options: ProviderOptions) -> None:
        engine, in_use = chosen(providers, provider_options)
        if "_compiled" not in vars(self) or engine is not self._compiled.engine:
            threads, is_deterministic, may_use_cpu = self._honoured
            check(may_use_cpu or not engine.is_host, "session.disable_cpu_ep_fallback is set, but no GPU is in use")
            token = own_threads.set(threads)
            try:
                self._compiled: CompiledModel = compile(
                    self._source, engine, fallback=may_use_cpu, deterministic=is_deterministic
                )
            except Error as error:
                raise self._failure_to_load(error) from None
            finally:
                own_threads.reset(token)
        self._provider_options, metadata = in_use, self._compiled.metadata
        self._feeds = {port.name: port for port in (*metadata.inputs, *metadata.overridable)}
        self._required = {port.name for port in metadata.inputs if not port.type.startswith("optional")}
        self._absent = {port.name: None for port in metadata.inputs if port.name not in self._required}
        self._outputs = [self._inferred(port) for port in metadata.outputs]

    def _failure_to_load(self, error: Error) -> Error:
        if isinstance(error, Unimplemented):
            return also_as("NotImplemented", error)
        is_missing = self._model_path is not None and not os.path.exists(self._source)
        if self._model_path and self._model_path.endswith(".ort") and not is_missing:
            return Unimplemented(f"{self._model_path} is in ONNX Runtime's own format; pass the .onnx file")
        is_garbled = "not an ONNX model" in str(error)
        return also_as("NoSuchFile" if is_missing else "InvalidProtobuf" if is_garbled else "Fail", error)

    def _inferred(self, port: PortInfo) -> PortInfo:
        """Fill in an output's type and dims from the compiled model, which knows them if the input dims are fixed."""
        shapes = [each.shape for each in self._feeds.values()]
        is_fixed = all(shape is not None and all(isinstance(dim, int) for dim in shape) for shape in shapes)
        tensor = self._compiled.outputs.get(port.name)
        if not (is_fixed and port.type[:6] in ("", "tensor") and tensor and tensor.dtype and tensor.dims is not None):
            return port
        is_known = all(isinstance(dim, int) and dim >= 0 for dim in tensor.dims)
        return PortInfo(port.name, type_name(tensor.dtype), tuple(tensor.dims) if is_known else port.shape)

    def _checked_outputs(self, names: Iterable[str] | None) -> Sequence[str]:
        known = self._compiled.output_names
        if names is None:
            return known
        check(not isinstance(names, str), f"output_names is {names!r}, expected a list of names")
        for name in (asked := list(names)):
            if name not in known:
                raise InvalidArguments(f"the model has no output {name!r}{suggest(str(name), known)}")
        return asked or known

    def _checked_inputs(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Validate and convert the inputs. As in ONNX Runtime, one that is None is ignored, whatever its name."""
        if not hasattr(feed, "items"):
            raise InvalidArguments(f"input_feed is a {type(feed).__name__}, expected a dict of inputs by name")
        inputs: dict[str, Any] = dict(self._absent)
        for name, value in feed.items():
            if value is not None:
                if (port := self._feeds.get(name)) is None:
                    raise InvalidArguments(f"the model has no input {name!r}{suggest(str(name), self._feeds)}")
                is_ready = type(value) is np.ndarray and port.shape != () and value.dtype.isnative
                inputs[name] = value if is_ready else fed(name, value, port.type, port.shape == ())
        if not self._required <= inputs.keys():
            raise InvalidArguments(f"the inputs {sorted(self._required - inputs.keys())} are missing")
        return inputs


def _node_arg(port: PortInfo) -> NodeArg:
    return NodeArg(port.name, port.type, list(port.shape or ()))
