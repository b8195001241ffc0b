"""Finds plugins through entry points, and keeps a broken plugin from affecting the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pluggy

from dnnl_runtime.device import HOST, Device
from dnnl_runtime.dispatch import hooks
from dnnl_runtime.dispatch.hints import installing_plugin
from dnnl_runtime.dispatch.implementation import Implementation
from dnnl_runtime.errors import DeviceError, Error, InvalidArguments, check, suggest
from dnnl_runtime.locks import new_lock

# The engine kinds that our plugins serve, by entry point name, which is also their folder in the source tree.
_OUR_PLUGINS = {"cpu_numba": ("cpu",), "reference": ("cpu",), "ocl": ("ocl", "gpu")}
_UPGRADE_HINT = f"; it may need a newer plugin interface than this one, {hooks.INTERFACE_VERSION}"


@dataclass
class PluginInfo:
    name: str
    distribution: str = ""
    version: str = ""
    package: str = ""
    """The top-level package that its entry point names."""
    errors: dict[str, str] = field(default_factory=dict)
    """Error messages, keyed by what failed: "import", or the name of a hook."""


class Registry:
    """The installed plugins. They are imported when first needed, and each hook is called only once."""

    def __init__(self) -> None:
        self._lock = new_lock(reentrant=True)
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._plugins: dict[str, PluginInfo] | None = None
        self._results: dict[tuple[str, str], list[Any]] = {}
        self._collected: dict[str, list[Any]] = {}
        self.revision = object()
        """A token for cache keys, replaced whenever a plugin is registered or unregistered by hand."""
        self._lacks_an_installed_one = False

    @property
    def is_as_installed(self) -> bool:
        """Whether the plugins are exactly the installed ones, with none registered or unregistered by hand."""
        return not self._lacks_an_installed_one and all(each.package for each in (self._plugins or {}).values())

    def plugins(self) -> dict[str, PluginInfo]:
        with self._lock:
            if self._plugins is None:
                from importlib import metadata  # Imported late, since that takes longer than loading a saved model.

                self._plugins = {}
                # pluggy's own loader stops at the first plugin that fails to import.
                for entry in sorted(metadata.entry_points(group=hooks.PROJECT), key=lambda entry: entry.name):
                    origin = (entry.dist.name, entry.dist.version) if entry.dist else ("", "")
                    info = PluginInfo(entry.name, *origin, package=entry.module.partition(".")[0])
                    self._load(self._plugins.setdefault(entry.name, info), entry.load)
            return self._plugins

    def _load(self, info: PluginInfo, load: Callable[[], object]) -> None:
        try:
            plugin = load()
            _check_interface(getattr(plugin, "DNNL_INTERFACE", 1))
            self._manager.register(plugin, info.name)
            for caller in self._manager.get_hookcallers(plugin) or ():
                _check_hook_name(caller.name)
        except (Exception, SystemExit) as error:
            info.errors["import"] = describe_failure(error) + _UPGRADE_HINT * _lacks_a_name_of_ours(error)
        self._forget(info.name)  # Importing the plugin may have queried its hooks before they were registered.

    def _forget(self, plugin: str) -> None:
        self._results = {key: items for key, items in self._results.items() if key[0] != plugin}
        self._collected.clear()

    def register(self, name: str, plugin: object) -> None:
        """Add a plugin without an entry point: any module or object that has hooks."""
        with self._lock:
            if name in self.plugins():
                raise InvalidArguments(f"a plugin named {name!r} is registered already")
            self._load(self.plugins().setdefault(name, PluginInfo(name)), lambda: plugin)
            self.revision = object()

    def unregister(self, name: str) -> None:
        with self._lock:
            if (info := self.plugins().pop(name, None)) is None:
                raise InvalidArguments(f"no plugin is named {name!r}{suggest(name, self.plugins())}")
            self._manager.unregister(name=name)
            self._forget(name)
            self._lacks_an_installed_one |= bool(info.package)
            self.revision = object()

    def provided_by(self, plugin: str, hook: str) -> list[Any]:
        """Return the items from one plugin's hook, or an empty list if the hook failed."""
        with self._lock:
            info = self.plugins()[plugin]
            if (plugin, hook) not in self._results:
                callers = [] if "import" in info.errors else getattr(self._manager.hook, hook).get_hookimpls()
                try:
                    items = [item for c in callers if c.plugin_name == plugin for item in c.function() or ()]
                    for item in items:
                        _check_provided(hook, item)
                except Exception as error:
                    items, info.errors[hook] = [], describe_failure(error)
                self._results[plugin, hook] = items
            return self._results[plugin, hook]

    def collect(self, hook: str) -> list[Any]:
        """Return the items from a hook of all plugins, in the order of the plugins' names."""
        with self._lock:
            if hook not in self._collected:
                names = sorted(self.plugins())
                self._collected[hook] = [item for name in names for item in self.provided_by(name, hook)]
            return self._collected[hook]

    def implementations(self) -> list[Implementation[Any]]:
        """All implementations, highest rank first."""
        return sorted(self.collect("dnnl_implementations"), key=lambda impl: (-impl.rank, impl.name))

    def devices(self) -> list[Device]:
        return [HOST, *self.collect("dnnl_devices")]

    def failures(self, hook: str) -> list[str]:
        """A line for each plugin that failed to import, or failed in this hook."""
        return [
            f"plugin {info.name}: {message}"
            for info in self.plugins().values()
            for stage, message in info.errors.items()
            if stage in ("import", hook)
        ]

    def advice(self, kind: str, hook: str) -> list[str]:
        """Return hints on why an engine kind lacks what a hook provides: plugins that are broken or not installed."""
        missing = [
            f"install dnnl-runtime-{name.replace('_', '-')}: {installing_plugin(name)}"
            for name, kinds in _OUR_PLUGINS.items()
            if kind in kinds and name not in self.plugins()
        ]
        return self.failures(hook) + missing


registry = Registry()


def find_devices(kind: str) -> list[Device]:
    """Return the devices of an engine kind, or raise a `DeviceError` that says how to get one."""
    if kind == HOST.kind:
        return [HOST]
    devices = registry.devices()
    if found := [device for device in devices if kind == device.kind or kind in device.other_kinds]:
        return found
    kinds = list(dict.fromkeys(name for device in devices for name in (device.kind, *device.other_kinds)))
    fault, hint = ("no GPU was found", "") if kind == "gpu" else (f"no device of kind {kind!r}", suggest(kind, kinds))
    summary = f"{fault}; the kinds here are {', '.join(kinds)}{hint}"
    raise DeviceError("\n  ".join([summary, *registry.advice(kind, "dnnl_devices")]))


def describe_failure(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


_REQUIRED_ATTRIBUTES: dict[str, dict[str, type]] = {
    "dnnl_devices": {"kind": str, "name": str},
    "dnnl_implementations": {"name": str, "device_kind": str, "rank": int, "family": type},
    "dnnl_graph_backends": {"name": str, "rank": int},
}


def _check_interface(needed: object) -> None:
    check(type(needed) is int and needed > 0, f"DNNL_INTERFACE is {needed!r}, expected a whole number from 1 up")
    if isinstance(needed, int) and needed > hooks.INTERFACE_VERSION:
        versions = f"version {needed} of the plugin interface, and this is {hooks.INTERFACE_VERSION}"
        raise Error(f"it needs {versions}; upgrade dnnl-runtime")


def _lacks_a_name_of_ours(error: BaseException) -> bool:
    """Whether the error is a missing name of this package, as when a plugin needs a newer interface."""
    module = error.name if isinstance(error, ImportError) else getattr(getattr(error, "obj", None), "__name__", None)
    return str(module).partition(".")[0] == hooks.PROJECT


def _check_hook_name(name: str) -> None:
    if name not in _REQUIRED_ATTRIBUTES:
        raise InvalidArguments(f"there is no hook named {name}{suggest(name, _REQUIRED_ATTRIBUTES)}")


def _check_provided(hook: str, item: object) -> None:
    if isinstance(item, type):
        raise InvalidArguments(f"{hook} returned the class {item.__name__}, expected an instance")
    for attribute, expected in _REQUIRED_ATTRIBUTES[hook].items():
        if not isinstance(getattr(item, attribute, None), expected):
            raise InvalidArguments(f"{type(item).__name__} from {hook} needs `{attribute}`, a {expected.__name__}")
