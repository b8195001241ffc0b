"""The three hooks that a plugin may implement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pluggy

from dnnl_runtime.device import Device
from dnnl_runtime.dispatch.implementation import Implementation

PROJECT = "dnnl_runtime"
INTERFACE_VERSION = 6
"""The version rises whenever `dnnl_runtime.plugin` gains something. Nothing is ever removed."""
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def dnnl_devices() -> Iterable[Device]:
    """The plugin's devices, best first. Raise `DeviceError` to say why there are none and what to install."""
    return ()


@hookspec
def dnnl_implementations() -> Iterable[Implementation[Any]]:
    """The plugin's implementations, for any kind of device."""
    return ()


@hookspec
def dnnl_graph_backends() -> Iterable[Any]:
    """The plugin's `GraphBackend`s, which claim partitions of graphs."""
    return ()
