"""Fuzz one parser with atheris; `make fuzz` does each. Further arguments are libFuzzer's.

python -m fuzz graph -max_total_time=60
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dnnl_runtime"]):
    import dnnl_runtime as dnnl
    from fuzz.mutations import with_another_piece, with_another_value
    from fuzz.targets import TARGETS

name, *flags = sys.argv[1:]
target, corpus = TARGETS[name], Path("build/fuzz").resolve() / name
seeds = target.seeds()


def attempt(data: bytes) -> None:
    with contextlib.suppress(dnnl.Error):
        target.parse(data)


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    dice = random.Random(seed)
    if dice.random() < 0.8:
        if not target.is_json:
            return with_another_piece(data, seeds, dice)[:most_bytes]
        with contextlib.suppress(ValueError, RecursionError):
            return with_another_value(data, dice)[:most_bytes]
    return atheris.Mutate(data, most_bytes)


corpus.mkdir(parents=True, exist_ok=True)
for number, content in enumerate(seeds):
    (corpus / f"seed{number}").write_bytes(content)
arguments = [name, str(corpus), f"-artifact_prefix={corpus}-", "-max_len=8192", "-timeout=10", *flags]
os.environ["HF_HUB_OFFLINE"] = "1"  # A config may name a file on the hub.
warnings.simplefilter("ignore")
atheris.Setup(arguments, attempt, custom_mutator=mutate)
atheris.Fuzz()
