"""Generated problems on tensors that touch protected pages, under each instruction set; `make test-sweep` runs it.

A batch runs in a process of its own, so that a crash is reported with its case, and the sweep goes on.
"""

import argparse
import faulthandler
import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tails import TAILS, WIDEST_TILE

from dnnl_cpu_numba import isa
from dnnl_runtime import testing
from dnnl_runtime.testing.cases import KINDS

CAPS = ("SSE41", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI", "AVX512_CORE_BF16", "AVX512_CORE_AMX")
OURS = ["cpu_numba:*"]
BATCH = 200


def host_caps():
    """A value of `DNNL_MAX_CPU_ISA` for each instruction set that this host has."""
    return list({isa._host_isa("the cap", cap): cap for cap in reversed(CAPS)}.values())


def batches(problems, seed, tails):
    """The generated problems are shared among the instruction sets, and each set meets every tail."""
    caps = host_caps()
    by_cap = {cap: [("tail", name, extent) for name in TAILS for extent in tails] for cap in caps}
    # A cap holds for five numbers in a row, since the generator's plain cases come with that period.
    cases = ((number // 5 + turn, kind, number) for number in itertools.count() for turn, kind in enumerate(KINDS))
    for turn, kind, number in itertools.islice(cases, problems):
        by_cap[caps[turn % len(caps)]].append(("case", kind, number, seed))
    return [(cap, own[start : start + BATCH]) for cap, own in by_cap.items() for start in range(0, len(own), BATCH)]


def run_batch(cap, trials):
    """For each trial, its status and what went wrong."""
    results = []
    while pending := trials[len(results) :]:
        command, environment = [sys.executable, __file__, "--worker"], os.environ | {"DNNL_MAX_CPU_ISA": cap}
        done = subprocess.run(command, input=json.dumps(pending), env=environment, capture_output=True, text=True)
        results += map(json.loads, done.stdout.splitlines())
        if done.returncode:
            del results[len(trials) - 1 :]  # A crash on the way out counts against the last.
            results.append(["crashed", f"exit status {done.returncode}\n{done.stderr[-2000:]}"])
    return results


def try_case(kind, number, seed):
    outcomes = list(testing.conformance("cpu", OURS, kinds=[kind], numbers=[number], seed=seed, fenced=True))
    faults = "\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")
    return "failed" if faults else "passed" if any(each.status == "passed" for each in outcomes) else "declined", faults


def try_tail(name, extent):
    pd = TAILS[name](extent)("cpu", order=OURS, strict=True)
    faults = "\n".join(fault for fence in ("start", "end") for fault in testing.check(pd, fence=fence).faults)
    return "failed" if faults else "passed", faults


def work():
    faulthandler.enable()
    for sort, *trial in json.load(sys.stdin):
        print(json.dumps({"case": try_case, "tail": try_tail}[sort](*trial)), flush=True)


def sweep(work, jobs):
    totals = Counter()
    with ThreadPoolExecutor(jobs) as pool:
        for (cap, trials), results in zip(work, pool.map(lambda each: run_batch(*each), work), strict=True):
            for trial, (status, faults) in zip(trials, results, strict=True):
                if faults:
                    print(f"{status}: DNNL_MAX_CPU_ISA={cap} {trial}\n{faults}")
            tally = Counter(f"{trial[0]}s {status}" for trial, (status, _) in zip(trials, results, strict=True))
            totals += tally
            print(f"{cap:18} {dict(tally)}", flush=True)
    print(f"{'all':18} {dict(totals)}")
    return totals and not any(outcome.endswith(("failed", "crashed")) for outcome in totals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tails", type=int, nargs="*", default=range(1, WIDEST_TILE + 2))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work()
    else:
        sys.exit(not sweep(batches(options.problems, options.seed, options.tails), options.jobs))
