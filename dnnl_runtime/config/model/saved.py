"""A model loaded from a saved file. Such a file contains code, so only a command line may name one, never a config."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dnnl_runtime.config.model.classes import Guess
from dnnl_runtime.config.model.imported import prepare_for_files
from dnnl_runtime.config.model.model import Compiled, Model
from dnnl_runtime.config.model.ports import Declared, read_inputs
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.graph import CompiledGraph
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.loading import load, summary_of
from dnnl_runtime.testing.data import Array

SUFFIX = ".dnnl"


class SavedModel(Model):
    def __init__(self, path: Path, runtime: RuntimeSettings, flags: ConfigValue) -> None:
        refuse_changes(flags["set"])
        if flags["weights"].is_given:
            raise flags["weights"].error("a saved model holds its own weights")
        table, self._path = ConfigValue({}, "model"), path
        inputs, outputs, _ = summary_of(path)
        declared = {name: Declared(dtype.numpy, pattern) for name, (dtype, pattern, *_) in inputs.items()}
        super().__init__(table, runtime, read_inputs(table["inputs"], flags, declared))
        self._result_name = outputs[0]
        self._read_destinations(flags, outputs)

    def flops(self, compiled: Compiled) -> int:
        return sum(step.pd.flops for step in compiled.steps if step.pd)

    def reference_outputs(self) -> Mapping[str, Array]:
        raise ConfigValue(None, file=self._path).error("a saved model cannot be checked; check its source")

    def guesses(self, outputs: Mapping[str, Array], labels: list[str] | None) -> list[list[Guess]]:
        """The file does not record whether the model ends in a softmax, so test whether the scores sum to 1."""
        scores = outputs[self._result_name].astype(np.float64)
        self._gives_probabilities = bool(scores.ndim and (scores >= 0).all() and np.allclose(scores.sum(-1), 1, 1e-2))
        return super().guesses(outputs, labels)

    def _compile(self, settings: Settings) -> Compiled:
        model = load(self._path, settings.engine)
        if isinstance(model, CompiledGraph):
            model.prepare({name: array.shape for name, array in self.inputs.items()})
        else:
            prepare_for_files(model, self.inputs)
        return model


def refuse_changes(changes: ConfigValue) -> None:
    for value in changes.table().values():
        raise value.error("a saved model keeps the options that it was compiled with")
