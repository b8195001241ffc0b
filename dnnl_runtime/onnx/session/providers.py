"""Chooses an engine from a list of ONNX Runtime's execution providers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import DeviceError, check

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None

CPU = "CPUExecutionProvider"
_ON_GPUS = {
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "WebGpu")
}
_RUNS_NO_OPS = "AzureExecutionProvider"  # ONNX Runtime lists it first among its available providers.


def chosen(providers: Providers, options: ProviderOptions) -> tuple[Engine, dict[str, dict[str, str]]]:
    """Return the engine of the first usable provider, and the providers then in use with their effective options."""
    for name, own in _paired(providers, options):
        if name == CPU:
            break
        if name in _ON_GPUS:
            number = str(own.get("device_id", 0))
            check(number.isdecimal(), f"the device_id of {name} is {number!r}, expected a number of 0 or more")
            try:
                return Engine("gpu", int(number)), {name: {"device_id": number}, CPU: {}}
            except DeviceError as error:
                warnings.warn(f"{name} is passed over: {error}", stacklevel=4)
        elif name != _RUNS_NO_OPS:
            warnings.warn(f"{name} is passed over, since no engine stands for it", stacklevel=4)
    return Engine("cpu"), {CPU: {}}


def _paired(providers: Providers, options: ProviderOptions) -> list[tuple[str, Mapping[Any, Any]]]:
    if providers is None:
        return []
    is_list = isinstance(providers, Sequence) and not isinstance(providers, str)
    check(is_list, f"providers is {providers!r}, expected a list")
    pairs: list[Any] = [(each, {}) if isinstance(each, str) else each for each in providers]
    if options is not None:
        fits = isinstance(options, Sequence) and len(options) == len(providers)
        check(fits, f"provider_options is {options!r}, expected a dict for each of the {len(providers)} providers")
        pairs = list(zip(providers, options, strict=True))
    for pair in pairs:
        fits = isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[0], str)
        check(fits and isinstance(pair[1], Mapping), f"a provider is {pair!r}, expected a name and a dict of options")
    return pairs
