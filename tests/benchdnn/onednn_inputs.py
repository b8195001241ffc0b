"""Runs oneDNN's own test files: python tests/benchdnn/onednn_inputs.py oneDNN/tests/benchdnn/inputs

It reads every smoke and CI batch, runs the smoke batches and the graph files on the CPU, and runs a seeded sample of
each CI batch on the CPU and on OpenCL. The exit status is 1 if a file cannot be read, or if a problem fails or is
invalid. Problems that need a feature which this library lacks are counted and named.
"""

import argparse
import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from dnnl_runtime import benchdnn
from dnnl_runtime.errors import ConfigError

PARTS = ("smoke", "graphs", "cpu", "ocl")
LACKING_DRIVERS = ("brgemm", "self", "zeropad")
REFUSED_BY_ONEDNN = ("biasadd_bwd.json",)  # Its op has a name from before oneDNN 3.0.


def batches(inputs, suffix):
    return [path for path in sorted(inputs.glob(f"*/test_*_{suffix}")) if path.parent.name not in LACKING_DRIVERS]


def commands(inputs, part):
    """Each with a name, and its arguments for `dnnl benchdnn`."""
    if part == "graphs":
        files = (path for path in sorted(inputs.glob("graph/**/*.json")) if path.name not in REFUSED_BY_ONEDNN)
        return [(str(path.relative_to(inputs)), ["--graph", f"--case={path}"]) for path in files]
    engine, suffix = ("cpu", "smoke") if part == "smoke" else (part, "ci")
    return [
        (path.name, [f"--engine={engine}", f"--{path.parent.name}", f"--batch={path}"])
        for path in batches(inputs, suffix)
    ]


def run_command(arguments, most):
    """The number of its problems, and the statuses of at most so many of them."""
    try:
        jobs = [job for group in benchdnn.read_commands(arguments) for job in group.jobs()]
    except ConfigError as error:
        print(f"  UNREADABLE {error}")
        return 0, Counter(unreadable=1)
    statuses = Counter()
    for job in jobs if most is None else random.Random(0).sample(jobs, len(jobs))[:most]:
        outcome = benchdnn.run(job)
        statuses[outcome.status.lower()] += 1
        if outcome.is_failure:
            print(f"  {outcome.status} {outcome.reason[:300]}\n    dnnl benchdnn {job.repro}")
    return len(jobs), statuses


def spelled(statuses):
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", type=Path, help="the folder tests/benchdnn/inputs of oneDNN")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sample", type=int, default=20, help="how many problems of each CI batch run")
    parser.add_argument("--only", default="", help="a part of the names of the files to run")
    options = parser.parse_args()
    if not batches(options.inputs, "smoke"):
        parser.error(f"{options.inputs} holds no smoke batch such as conv/test_conv_smoke")
    warnings.filterwarnings("ignore", ".* has no effect here")
    sys.stdout.reconfigure(line_buffering=True)

    has_failed = False
    for part in options.parts:
        total = Counter()
        for name, arguments in commands(options.inputs, part):
            if options.only in name:
                start = time.perf_counter()
                size, statuses = run_command(arguments, options.sample if part in ("cpu", "ocl") else None)
                print(f"{part} {name}: {spelled(statuses)} of {size} in {time.perf_counter() - start:.0f} s")
                total += statuses
        print(f"{part}, in all: {spelled(total)}\n")
        has_failed |= any(total[status] for status in ("unreadable", "failed", "invalid_arguments"))
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
