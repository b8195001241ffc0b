"""Language models in 4 bits on the CPU.

python -m benchmarks.decoding speed|arrays|agreement|memory [MODEL...]

`speed` runs beside ONNX Runtime GenAI and llama.cpp, as far as they are installed, and `arrays` beside ONNX Runtime.
"""

from __future__ import annotations

import argparse
import sys

from benchmarks.decoding import agreement, memory, speed
from benchmarks.decoding.llama import SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", choices=["speed", "arrays", "agreement", "memory"])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(SHAPES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--engine", default="cpu", help="for agreement")
    parser.add_argument("--seeded", action="store_true", help="time seeded weights, which need no download")
    options = parser.parse_args()
    names = options.models or list(SHAPES)
    if options.report == "agreement":
        verdicts = [agreement.check(name, options.engine) for name in names]
        sys.exit(0 if all(verdicts) else "some results differ")
    for name in names:
        if options.report == "memory":
            memory.report(name)
        else:
            report = speed.with_a_state if options.report == "speed" else speed.with_arrays
            report(name, options.rounds, is_seeded=options.seeded)


if __name__ == "__main__":
    main()
