"""The options of `bench` and `tune`. Each imports its implementation late, so that `dnnl --help` starts quickly."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dnnl_runtime.cli import options

Engines = Annotated[list[str] | None, Option("--engine", metavar="KIND[:N]", help="The device; several are compared.")]
Impls = Annotated[list[str] | None, Option("--impl", metavar="GLOB", help="Compare the implementations that match.")]
Peak = Annotated[bool, Option("--peak/--no-peak", help="Measure each engine's peak, and show the share of it.")]
Profile = Annotated[bool, Option("--profile", help="Show the time of each layer of a model.")]
Trace = Annotated[Path | None, Option("--trace", metavar="FILE", help="Write a model's timeline, for Perfetto.")]
Save = Annotated[Path | None, Option("--save", metavar="FILE", help="Write the run as JSON, for --baseline.")]
Csv = Annotated[Path | None, Option("--csv", metavar="FILE", help="Write the results as CSV.")]
Plot = Annotated[Path | None, Option("--plot", metavar="FILE", help="Draw the roofline as .svg, .png or .pdf.")]
Baseline = Annotated[Path | None, Option("--baseline", metavar="FILE", help="Fail what is slower than this saved run.")]
Threshold = Annotated[
    float | None, Option("--threshold", metavar="PERCENT", help="How much slower than the baseline passes: 10.")
]
Budget = Annotated[float, Option("--seconds", metavar="S", help="How long to search, for all problems together.")]


def bench(
    files: options.Files,
    op: options.Op = None,
    engines: Engines = None,
    impls: Impls = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    mb: options.Mb = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    input: options.Input = None,
    shape: options.Shape = None,
    seconds: options.Seconds = 1.0,
    peak: Peak = True,
    profile: Profile = False,
    trace: Trace = None,
    save: Save = None,
    csv: Csv = None,
    plot: Plot = None,
    baseline: Baseline = None,
    threshold: Threshold = None,
    json: options.Json = False,
) -> None:
    """Time each problem and model.

    It compares engines, implementations or runs.
    """
    from dnnl_runtime import config
    from dnnl_runtime.cli.speed.benching import run_bench
    from dnnl_runtime.cli.speed.reports import Reports
    from dnnl_runtime.cli.speed.saved_runs import read_baseline

    steering = {"order": order, "skip": skip, "strict": strict, "threads": threads, "mb": mb, "set": changes}
    shared = {"op": op, **steering, "weights": weights, "input": input, "shape": shape, "seconds": seconds}
    distinct: list[str | None] = [*dict.fromkeys(engines)] if engines else [None]
    flags = [config.flags(engine=engine, **shared) for engine in distinct]
    reports = Reports(save=save, csv=csv, plot=plot, trace=trace, profile=profile, peak=peak, as_json=json)
    if not run_bench(files, flags, impls or [], reports, read_baseline(baseline, threshold)):
        raise typer.Exit(1)


def tune(
    files: options.Files,
    op: options.Op = None,
    engine: options.Engine = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    mb: options.Mb = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    input: options.Input = None,
    shape: options.Shape = None,
    seconds: Budget = 60.0,
    json: options.Json = False,
) -> None:
    """Search for faster plans, and store them.

    Every later process uses the winners for the same problems and layers.
    """
    from dnnl_runtime import config
    from dnnl_runtime.cli.speed.tuning import run_tune

    steering = {"engine": engine, "order": order, "skip": skip, "strict": strict, "threads": threads, "mb": mb}
    flags = config.flags(op=op, **steering, set=changes, weights=weights, input=input, shape=shape, seconds=seconds)
    if not run_tune(files, flags, as_json=json):
        raise typer.Exit(1)
