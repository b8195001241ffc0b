"""`dnnl devices` and `dnnl plugins`, which list what is installed."""

from __future__ import annotations

import dataclasses
from typing import Any

from dnnl_runtime.api import Engine
from dnnl_runtime.cli.terminal import show, show_json
from dnnl_runtime.dispatch import PluginInfo, registry

_OPENCL_DRIVERS = (
    "no OpenCL device: install your GPU's driver or, to run on the CPU, PoCL"
    " (`apt install pocl-opencl-icd` on Debian and Ubuntu)"
)


def show_devices(*, as_json: bool) -> None:
    engines = Engine.all()
    if as_json:
        show_json([{"engine": str(e), "name": e.name, "capabilities": dict(e.capabilities)} for e in engines])
    else:
        for engine in engines:
            show((str(engine), "bold"), f"  {engine.name}")
            capabilities = engine.capabilities
            for key, value in capabilities.items():
                show(f"  {key:{max(map(len, capabilities))}}  {_as_text(value)}")
    advice = registry.advice("ocl", "dnnl_devices")
    if not advice and not any(engine.kind == "ocl" for engine in engines):
        advice = [_OPENCL_DRIVERS]
    for line in "\n".join(advice).splitlines():
        show((line, "yellow"), stderr=as_json)


def show_plugins(*, as_json: bool) -> None:
    plugins = [_describe(info) for info in registry.plugins().values()]
    if as_json:
        show_json(plugins)
        return
    for plugin in plugins:
        show((plugin["name"], "bold"), f"  {plugin['distribution']} {plugin['version']}".rstrip())
        for stage, message in plugin["errors"].items():
            for line in f"{stage} failed: {message}".splitlines():
                show((f"  {line}", "red"))
        for device in plugin["devices"]:
            show(f"  device {device}")
        for impl in plugin["implementations"]:
            show(f"  {impl['name']:50}  {impl['primitive']:30}  {impl['device_kind']}, rank {impl['rank']}")
        for backend in plugin["graph_backends"]:
            show(f"  graph backend {backend}")
    if not plugins:
        for line in ("no plugin is installed, so nothing can run", *registry.advice("cpu", "dnnl_implementations")):
            show((line, "yellow"))


def _describe(info: PluginInfo) -> dict[str, Any]:
    devices, implementations, backends = (
        registry.provided_by(info.name, hook)
        for hook in ("dnnl_devices", "dnnl_implementations", "dnnl_graph_backends")
    )
    return dataclasses.asdict(info) | {
        "devices": [f"{Engine.from_device(device)} ({device.name})" for device in devices],
        "implementations": [
            {"name": impl.name, "primitive": impl.family.kind, "device_kind": impl.device_kind, "rank": int(impl.rank)}
            for impl in sorted(implementations, key=lambda impl: (impl.family.kind, -impl.rank))
        ],
        "graph_backends": [backend.name for backend in backends],
    }


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
