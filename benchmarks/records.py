"""How a benchmark hands its measurements to `benchmarks.table`."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

VARIABLE = "BENCHMARK_RECORDS"


class Record(NamedTuple):
    name: str
    ours: float
    peer: float
    """Both in seconds."""
    flops: int = 0
    nbytes: int = 0
    """Of all arguments."""

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    def save(self) -> None:
        """If a table asked for it."""
        if path := os.environ.get(VARIABLE):
            with open(path, "a", encoding="utf-8") as file:
                file.write(json.dumps(self) + "\n")


def load(path: Path) -> list[Record]:
    return [Record(*json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()]
