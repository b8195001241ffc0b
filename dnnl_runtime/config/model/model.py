"""`Model`: the interface that the commands use for a model, whether it is written in TOML, imported or saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from dnnl_runtime import testing
from dnnl_runtime.api import Engine
from dnnl_runtime.config.model.classes import Guess, best_guesses, read_labels
from dnnl_runtime.config.model.ports import InputData, read_destinations, save_outputs
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import MODEL, NUMERICS
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.graph import Step
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.testing.checking import NETWORK_NORM
from dnnl_runtime.testing.data import Array
from dnnl_runtime.testing.tolerances import FPMATH_EPSILON


class Compiled(Protocol):
    """A compiled graph, or a compiled ONNX model."""

    @property
    def steps(self) -> Sequence[Step]: ...

    def explain(self) -> str: ...

    def to_dot(self) -> str: ...

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Array]: ...


class Model(ABC):
    """A model with its inputs. The constructor validates its table and its inputs."""

    _result_name: str
    """The output that may hold the scores of classes."""
    _gives_probabilities: bool
    _has_random_weights = False

    def __init__(self, table: ConfigValue, runtime: RuntimeSettings, inputs: Mapping[str, InputData]) -> None:
        self._table, self.runtime, self._inputs = table, runtime, inputs
        self.name = table["name"].text() if table["name"].is_given else ""
        self._top = MODEL["top"].get(table["top"])
        self._numerics = Numerics.parse(**{name: key.get(table[name]) for name, key in NUMERICS.items()})

    @abstractmethod
    def flops(self, compiled: Compiled) -> int:
        """Return the floating-point operations of one call."""

    @abstractmethod
    def _compile(self, settings: Settings) -> Compiled: ...

    @property
    def label(self) -> str:
        inputs = (f"{name}={'x'.join(map(str, values.shape)) or 'scalar'}" for name, values in self.inputs.items())
        numerics = (f"{name}={str(value).lower()}" for name, value in self._numerics._asdict().items() if value)
        return " ".join(["model", *inputs, *["weights=random"] * self._has_random_weights, *numerics])

    @property
    def allowed_error(self) -> float:
        """The tolerance, as a relative norm: twice the epsilon of the narrowest type allowed, or `NETWORK_NORM`."""
        precision, fpmath, _ = self._numerics
        return max(NETWORK_NORM, *(2 * FPMATH_EPSILON[narrow or "strict"] for narrow in (precision, fpmath)))

    @property
    def inputs(self) -> dict[str, Array]:
        """The value of each input. An input without a file is random."""
        return {name: given.values for name, given in self._inputs.items()}

    def require_real_inputs(self) -> None:
        for given in self._inputs.values():
            if not given.files:
                raise given.place.error("has no file; give a photo or a .npy file after the config, or --input random")

    def compile(self) -> Compiled:
        """Compile for the configured engine. With `strict`, no op falls back to the CPU."""
        settings = Settings(self.runtime.engine, fallback=not self.runtime.overrides.strict, numerics=self._numerics)
        with self.runtime.steering():
            return self._compile(settings)

    def reference_outputs(self) -> Mapping[str, Array]:
        """Run the reference op by op in the model's own types, so that fusion and precision bugs cannot cancel out."""
        with testing.reference_only():
            return self._reference_results(self._compile(Settings(Engine("cpu"), policy="debug")))

    def _reference_results(self, compiled: Compiled) -> Mapping[str, Array]:
        return compiled(self.inputs)

    def save(self, outputs: Mapping[str, Array]) -> None:
        save_outputs(self.destinations, outputs)

    def labels(self, outputs: Mapping[str, Array]) -> list[str] | None:
        """Return the class names, or None. Labels mean nothing with random weights, so they are not fetched then."""
        classes = self._count_classes(outputs[self._result_name].shape)
        is_wanted = self._table["labels"].is_given and self._top and not self._has_random_weights
        return read_labels(self._table["labels"], classes) if is_wanted else None

    def guesses(self, outputs: Mapping[str, Array], labels: list[str] | None) -> list[list[Guess]]:
        """Return the likeliest classes of each batch item, or [] unless the result is [batch, classes] of floats."""
        scores = outputs[self._result_name]
        if self._count_classes(scores.shape) < 2 or scores.dtype.kind in "biu" or not self._top:
            return []
        return [best_guesses(row, self._top, labels, are_logits=not self._gives_probabilities) for row in scores]

    def _read_destinations(self, flags: ConfigValue, outputs: Collection[str]) -> None:
        inputs = self._inputs.values()
        self.destinations = read_destinations(self._table["outputs"], flags, outputs, self._result_name, inputs)

    def _count_classes(self, result_dims: Dims) -> int:
        classes, labels = result_dims[1] if len(result_dims) == 2 else 0, self._table["labels"]
        if labels.is_given and not classes:
            raise labels.error(f"needs a result of [batch, classes], but the last op gives {result_dims}")
        return classes
