"""Interpreting a model's last result as class scores."""

from __future__ import annotations

import json
from typing import NamedTuple

import numpy as np

from dnnl_runtime.config.files import fetch, read_text
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.testing.data import Array


class Guess(NamedTuple):
    number: int
    label: str | None
    probability: float


def read_labels(source: ConfigValue, count: int) -> list[str]:
    """Read one name per class from the lines of a text file, or from a JSON list, object or `id2label` table."""
    path = fetch(source, "classes are shown by number")
    text = read_text(path, source)
    labels = _from_json(text, source) if path.suffix.lower() == ".json" else text.rstrip().split("\n")
    if len(labels) != count:
        raise source.error(f"the model has {count} classes, but {source.raw} names {len(labels)}")
    return [label.strip() for label in labels]


def best_guesses(scores: Array, top: int, labels: list[str] | None, *, are_logits: bool) -> list[Guess]:
    """Return the `top` most likely classes for one row of scores."""
    odds = scores.astype(np.float64)
    if are_logits:
        with np.errstate(invalid="ignore"):
            odds = np.exp(odds - odds.max())
            odds /= odds.sum()
    best = map(int, np.argsort(-scores, kind="stable")[:top])
    return [Guess(number, labels[number] if labels else None, float(odds[number])) for number in best]


def _from_json(text: str, source: ConfigValue) -> list[str]:
    try:
        names = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise source.error(f"{source.raw} is not valid JSON: {error}") from None
    if isinstance(names, dict):
        names = names.get("id2label", names)
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise source.error(f"expected {source.raw} to hold a list of names, or an id2label table numbered from 0")
    return names
