"""Engines: the user's handle on a device."""

from __future__ import annotations

import re
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

from dnnl_runtime.device import HOST, Device
from dnnl_runtime.dispatch import find_devices, registry
from dnnl_runtime.errors import DeviceError, InvalidArguments, check
from dnnl_runtime.layout import integer
from dnnl_runtime.locks import new_lock

_SPELLING = re.compile(r"\s*([^:\s]+)\s*(?::\s*([0-9]{1,9})\s*)?")
_lock = new_lock()
_engines: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()


class Engine:
    """A device to compute on: `Engine("cpu")`, `Engine("ocl", 1)` or `Engine("ocl:1")`.

    Each device has one engine object, so all names for the same device return the same engine.
    """

    device: Device

    def __new__(cls, kind: str = "cpu", index: int = 0) -> Engine:
        match = _SPELLING.fullmatch(kind) if isinstance(kind, str) else None
        if not match:
            raise InvalidArguments(f"engine is {kind!r}, expected a kind such as 'cpu', or one with an index: 'ocl:1'")
        check(not (match[2] and index), f"the engine's index is given twice: in {kind!r} and as {index}")
        kind, index = match[1].lower(), int(match[2] or integer("index", index))
        devices = find_devices(kind)
        if not 0 <= index < len(devices):
            choices = ", ".join(f"{kind}:{i} ({device.name})" for i, device in enumerate(devices))
            raise DeviceError(f"there is no device {kind}:{index}, only {choices}")
        return cls.from_device(devices[index])

    @classmethod
    def from_device(cls, device: Device) -> Engine:
        """The engine of a plugin's device object."""
        with _lock:
            engine = _engines.get(id(device))
            if engine is None:
                engine = object.__new__(cls)
                engine.device = device
                _engines[id(device)] = engine
            return engine

    @classmethod
    def of(cls, engine: EngineLike) -> Engine:
        return engine if isinstance(engine, Engine) else cls(engine)

    @classmethod
    def all(cls) -> list[Engine]:
        """An engine for every device of every plugin, the CPU first."""
        return [cls.from_device(device) for device in registry.devices()]

    @property
    def kind(self) -> str:
        return self.device.kind

    @property
    def index(self) -> int | None:
        """The index among the devices of this kind, or None for a device made from the user's own context."""
        if self.is_host:
            return 0
        devices = [device for device in registry.devices() if device.kind == self.kind]
        return devices.index(self.device) if self.device in devices else None

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def is_host(self) -> bool:
        return self.device is HOST

    @property
    def capabilities(self) -> Mapping[str, Any]:
        return self.device.capabilities()

    def __reduce__(self) -> tuple[type[Engine], tuple[str, int]]:
        if self.index is None:
            raise InvalidArguments(f"{self} was made from a foreign context, which cannot be pickled")
        return Engine, (self.kind, self.index)

    def __str__(self) -> str:
        return self.kind if self.is_host else f"{self.kind}:{'external' if self.index is None else self.index}"

    def __repr__(self) -> str:
        return f"Engine({str(self)!r})"


EngineLike: TypeAlias = Engine | str
