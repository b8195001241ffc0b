"""PyTorch's OpInfo samples through the backend; `make test-opinfo` runs it.

Each op runs in a forked process, so that a crash is reported with its sample, and the run goes on from the next.
"""

import argparse
import faulthandler
import fnmatch
import gc
import logging
import multiprocessing
import os
import sys
from collections import Counter, deque
from multiprocessing.connection import wait

import torch
from support import pocl
from torch_backend.opinfo.catalogue import OPINFOS
from torch_backend.opinfo.samples import TYPES, samples
from torch_backend.opinfo.trials import Trial, gradient_trials, trials


def work(name, finished, options, pipe):
    """It sends the description of each sample, then its trials. `finished` samples are left out."""
    faulthandler.enable()
    if options.engine != "cpu":
        pocl.take_shortcuts()
    chosen = [(kind, each) for kind in options.types for each in samples(name, TYPES[kind], options.most, options.seed)]
    for kind, sample in [pair for pair in chosen if fnmatch.fnmatch(pair[1].label, options.label)][finished:]:
        pipe.send(f"{kind} {sample.label}")
        found = (gradient_trials if options.gradients else trials)(name, sample, options.engine)
        pipe.send([each._replace(description=f"{kind} {each.description}") for each in found])


class Worker:
    def __init__(self, name, finished, options):
        self.name, self.finished, self.current = name, finished, None
        self.pipe, their_end = multiprocessing.Pipe(duplex=False)
        self.process = multiprocessing.get_context("fork").Process(
            target=work, args=(name, finished, options, their_end)
        )
        self.process.start()
        their_end.close()


def results(names, options):
    """The name of an op with the trials of one of its samples, as they come."""
    waiting, running = deque((name, 0) for name in names), {}
    while waiting or running:
        while waiting and len(running) < options.jobs:
            worker = Worker(*waiting.popleft(), options)
            running[worker.pipe] = worker
        for worker in map(running.get, wait(list(running))):
            try:
                message = worker.pipe.recv()
            except EOFError:
                running.pop(worker.pipe).process.join()
                if status := worker.process.exitcode:
                    yield worker.name, [Trial("wrong", f"{worker.current}: the process ended with status {status}")]
                    waiting.extendleft([(worker.name, worker.finished + 1)] if worker.current else [])
                continue
            worker.current = message if isinstance(message, str) else None
            if not worker.current:
                worker.finished += 1
                yield worker.name, message


def warm_up():
    """The imports that Dynamo makes at its first call are then made once. No thread may start before a fork."""
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)  # PyTorch logs each error input.
    torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(2))
    gc.set_threshold(50_000)
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(prog="opinfo", description=__doc__)
    parser.add_argument("ops", nargs="*", default=["*"], help="patterns for the names of OpInfos, such as '*conv*'")
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--gradients", action="store_true", help="compare the gradients in the place of the results")
    parser.add_argument("--label", default="*", help="a pattern for the samples, such as 'operand *' or 'sample 3'")
    parser.add_argument("--most", type=int, help="how many samples of each sort to take for an op and a type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="also print what stayed in PyTorch, and what overflowed")
    options = parser.parse_args()
    names = [name for name in OPINFOS if any(fnmatch.fnmatch(name, pattern) for pattern in options.ops)]
    if not names or options.jobs < 1:
        parser.error("--jobs must be 1 or more" if names else f"no OpInfo matches {' '.join(options.ops)}")
    warm_up()
    totals, count = Counter(), 0
    for name, found in results(names, options):
        count += 1
        totals.update(each.status for each in found)
        for each in found:
            if each.status == "wrong" or (options.verbose and each.status in ("in PyTorch", "overflowed")):
                print(f"{each.status}: {name} {each.description}", flush=True)
        if found[0].has_other_strides:
            print(f"other strides: {name} {found[0].description}", flush=True)
    print(f"{count} samples of {len(names)} OpInfos, {totals.total()} calls: {dict(totals.most_common())}")
    return totals["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
