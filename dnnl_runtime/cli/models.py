"""The work of `run`, `check` and `explain` for a model."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping

from dnnl_runtime import testing
from dnnl_runtime.cli.results import Result
from dnnl_runtime.config import Compiled, HubError, Model
from dnnl_runtime.testing.data import Array


def carry_out(verb: str, model: Model, result: Result) -> None:
    compiled, inputs = model.compile(), model.inputs
    if verb == "run" and getattr(compiled, "is_restored", False):
        result.impl = "saved"  # Asking for its steps would compile it again.
    else:
        record_steps(compiled, result)
    if verb == "explain":
        result.notes += compiled.explain().splitlines()
    elif verb == "check":
        verdict = testing.check_outputs(compiled(inputs), model.reference_outputs(), model.allowed_error)
        is_independent = not any(testing.is_reference(step.impl) for step in compiled.steps)
        result.judge(dataclasses.replace(verdict, is_independent=is_independent))
    else:
        outputs = compiled(inputs)
        labels = _labels(model, outputs)
        model.save(outputs)
        _record_outputs(model, outputs, result)
        _record_classes(model, outputs, labels, result)


def _labels(model: Model, outputs: Mapping[str, Array]) -> list[str] | None:
    try:
        return model.labels(outputs)
    except HubError as error:  # Class names are optional, so a machine with no network still gets results.
        warnings.warn(str(error), RuntimeWarning, stacklevel=1)
        return None


def record_steps(compiled: Compiled, result: Result) -> None:
    steps = compiled.steps
    plugins = dict.fromkeys(step.impl.partition(":")[0] for step in steps)
    result.impl = ",".join(f"{plugin}:*" for plugin in plugins)
    result.facts["steps"] = [
        {"name": step.name, "kind": step.kind, "impl": step.impl, "engine": str(step.engine)} for step in steps
    ]
    if count := sum(testing.is_reference(step.impl) for step in steps):
        result.notes.append(f"{count} of {len(steps)} steps run on the reference")


def _record_outputs(model: Model, outputs: Mapping[str, Array], result: Result) -> None:
    result.facts["outputs"] = described = {}
    for name, values in outputs.items():
        file = model.destinations.get(name)
        described[name] = {"dims": values.shape, "file": file}
        result.notes.append(
            f"{name} {'x'.join(map(str, values.shape)) or 'scalar'}" + (f" saved to {file}" if file else "")
        )


def _record_classes(model: Model, outputs: Mapping[str, Array], labels: list[str] | None, result: Result) -> None:
    rows = model.guesses(outputs, labels)
    if rows:
        result.facts["classes"] = [
            [{"index": number, "label": label, "probability": probability} for number, label, probability in row]
            for row in rows
        ]
    for item, row in enumerate(rows, start=1):
        if len(rows) > 1:
            result.notes.append(f"item {item}")
        result.notes += [f"{probability:7.2%} {number:5}  {label or ''}".rstrip() for number, label, probability in row]
