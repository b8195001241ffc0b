"""The choice of engine and implementations: the [runtime] table, and the keys and flags that override it."""

from __future__ import annotations

import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass

from dnnl_runtime.api import Engine
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.dispatch import Overrides


@dataclass(frozen=True)
class RuntimeSettings:
    engine: Engine
    overrides: Overrides

    @staticmethod
    def read(*tables: ConfigValue) -> RuntimeSettings:
        """Read the settings, taking each from the first table that has it."""
        engine, strict = first("engine", *tables).default("cpu"), first("strict", *tables)
        with engine.blamed():
            device = Engine(engine.text("an engine such as 'cpu' or 'ocl:1'"))
        overrides = Overrides(
            order=_patterns("order", first("order", *tables)),
            skip=_patterns("skip", first("skip", *tables)),
            strict=strict.boolean() if strict.is_given else None,
        )
        with (strict if strict.is_given else ConfigValue(None, "the environment")).blamed():
            overrides.in_effect()
        if not (first("engine", *tables).is_given or overrides.strict):  # Strict errors have this advice too.
            for advice in overrides.engine_advice(device.kind):
                warnings.warn(advice, stacklevel=1)
        return RuntimeSettings(device, overrides)

    def steering(self) -> AbstractContextManager[None]:
        """Return a context in which order, skip and strict apply, unless the caller has set its own."""
        return self.overrides.as_defaults()

    def as_flags(self, threads: int | None) -> list[str]:
        """Return these settings as command-line flags, including those that come from the environment."""
        order, skip, strict = self.overrides.in_effect()
        flags = {"--engine": self.engine, "--order": ",".join(order or ()), "--skip": ",".join(skip or ())}
        given = ((flag, str(value)) for flag, value in {**flags, "--threads": threads}.items() if value)
        return [*(word for pair in given for word in pair), *["--strict"] * bool(strict)]


def first(key: str, *tables: ConfigValue) -> ConfigValue:
    """Return the key's value in the first table that has it."""
    return next((table[key] for table in tables if table[key].is_given), tables[-1][key])


def _patterns(key: str, value: ConfigValue) -> tuple[str, ...] | None:
    if not value.is_given:
        return None
    patterns = ",".join(item.text("a pattern such as 'cpu_numba:*'") for item in value.items())
    with value.blamed():
        return Overrides.of(order=patterns).order if key == "order" else Overrides.of(skip=patterns).skip
