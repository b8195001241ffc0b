"""`bench` and `tune`, on a plugin whose kernels say how long they take, so that no test depends on a real clock."""

import csv
import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import plugin
from dnnl_runtime.cli.speed import tuning as tune_command
from dnnl_runtime.device import base
from dnnl_runtime.dispatch import tuning
from dnnl_runtime.testing import layers, timing
from dnnl_runtime.testing.peaks import Peaks, Work

RELU = "eltwise 250x100 algorithm=relu"
NAME = "=1+1 [/b] $\\nope$ <&> \x1b[2J"
MODEL = """
[model]
inputs.x.shape = [250, 100]
weights = "random"
ops = [{ op = "relu", name = "=first" }, { op = "softmax", name = "last" }]
"""


class World:
    """The clock, and the milliseconds that each kernel adds to it."""

    def __init__(self):
        self.now, self.runs = 0.0, []
        self.costs = {"tiled a1": 8, "tiled b1": 9, "tiled c1": 6, "tiled c2": 4, "plain": 10}
        self.wrong, self.interrupting = set(), set()

    def perf_counter(self):
        self.now += 1e-12
        return self.now

    process_time = perf_counter

    def sleep(self, seconds):
        pass

    def run(self, kernel, src, dst):
        if kernel in self.interrupting:
            raise KeyboardInterrupt
        self.runs.append(kernel)
        self.now += self.costs.get(kernel, 20) / 1e3
        dst[...] = np.abs(src) if kernel in self.wrong else np.maximum(src, 0)


@dataclasses.dataclass(frozen=True)
class MockPlan(plugin.Plan, plugin.Kernel):
    world: World
    kernel: str

    def describe(self):
        return self.kernel

    def build(self):
        return self

    def bind(self, args):
        src, dst = (plugin.strided_view(args[name].storage.data, args[name].desc) for name in ("src", "dst"))
        return plugin.CallLaunch(lambda: self.world.run(self.kernel, src, dst))


class Mock(plugin.Implementation):
    device_kind, family = "cpu", plugin.Eltwise

    def __init__(self, world, name, rank):
        self.world, self.name, self.rank = world, f"mock:{name}", rank

    def plan(self, problem, device):
        plugin.require(problem.function.algorithm == "relu", "computes only relu")
        if self.name == "mock:plain":
            return MockPlan(problem.resolve(), self.world, "plain")
        tile = plugin.choose("tile", "abc")
        return MockPlan(problem.resolve(), self.world, f"tiled {tile}{plugin.choose('unroll', [1, 2])}")


@pytest.fixture(autouse=True)
def world(monkeypatch, tmp_path):
    world = World()
    for module in (timing, layers, base, tune_command):
        monkeypatch.setattr(module, "time", world)
    # 1 GFLOP/s; 10 GB/s up to 1 MB, and 2 GB/s beyond.
    monkeypatch.setattr(Peaks, "_time", lambda _, pd: max(pd.flops / 1e9 * (pd.kind == "matmul"), copying(pd)))
    monkeypatch.setattr(tune_command, "_BUSY", float("inf"))
    monkeypatch.setenv("DNNL_IMPL_SKIP", "cpu_numba:*" * ("cpu_numba" in plugin.registry.plugins()))
    mocks = [Mock(world, "tiled", 1001), Mock(world, "plain", 1000)]
    plugin.registry.register("mock", SimpleNamespace(dnnl_implementations=plugin.hookimpl(lambda: mocks)))
    tuning.use(tmp_path / "data/tuning.json")
    yield world
    tuning.use(None)
    plugin.registry.unregister("mock")


def copying(pd):
    nbytes = Work.of(pd).nbytes
    return nbytes / (10e9 if nbytes <= 1 << 20 else 2e9)


@pytest.fixture
def bench(dnnl_command):
    return lambda *arguments: dnnl_command("bench", "--seconds", 0.01, *arguments)


def written(text, name="c.toml"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def planned():
    """What a new process would run."""
    tuning.use(tuning.path)
    return dnnl.eltwise_forward("cpu", md((250, 100)), algorithm="relu").details


# bench


def test_speeds_and_the_share_of_the_peak(bench):
    """25,000 operations take 25 us at the peak, and 200 kB take 20 us."""
    (result,) = bench(RELU, "--json").json
    figures = [result[key] for key in ("seconds", "gflops", "gbytes_per_second", "share_of_peak")]
    assert figures == pytest.approx([0.008, 25e-6 / 0.008, 2e-4 / 0.008, 25e-6 / 0.008])
    assert "peak of cpu: 1.0 GFLOP/s in f32; 10.0 GB/s in cache, 2.0 in memory" in bench(RELU).out
    assert "peak" not in bench(RELU, "--no-peak").out


def test_large_work_is_held_to_the_speed_of_memory():
    peaks, work = Peaks(dnnl.Engine("cpu"), 0), Work.of(dnnl.reorder("cpu", md((10**7,)), md((10**7,))))
    peaks.confirm([work], 0.08)
    assert peaks.share([work], 0.08) == pytest.approx(0.5)


def test_reading_may_be_faster_than_copying(monkeypatch):
    monkeypatch.setattr(Peaks, "_time", lambda _, pd: Work.of(pd).nbytes / (4e9 if pd.kind == "matmul" else 2e9))
    peaks, work = Peaks(dnnl.Engine("cpu"), 0), Work.of(dnnl.matmul("cpu", md((1, 4096)), md((4096, 4096))))
    peaks.confirm([work], seconds := work.nbytes / 3e9)
    assert peaks.share([work], seconds) == pytest.approx(0.75, rel=0.01)


@pytest.mark.parametrize(("seconds", "share"), [(0.039, 1), (0.02, None), (0.0004, None)])
def test_no_share_is_above_the_peak(seconds, share):
    peaks, work = Peaks(dnnl.Engine("cpu"), 0), Work.of(dnnl.reorder("cpu", md((10**7,)), md((10**7,))))
    peaks.confirm([work], seconds)
    assert peaks.share([work], seconds) == share


def test_the_bytes_that_a_problem_must_move():
    summing = dnnl.matmul(
        "cpu", md((2, 3), dtype="bf16"), md((3, 4), dtype="bf16"), md((2, 4)), post_ops=[dnnl.post.sum()]
    )
    assert Work.of(summing) == (48, 12 + 24 + 2 * 32, ("bf16", "strict"))
    assert Work.of(dnnl.gather("cpu", md((1000, 4)), md((2,), dtype="s32"), axis=0)).nbytes == 32 + 8 + 32


def test_a_model_that_only_ran_has_not_passed(dnnl_command):
    np.save("x.npy", np.ones(8, np.float32))
    model = written("[model]\ninputs.x.file = 'x.npy'\nops = [{ op = 'relu' }]")
    assert [dnnl_command(verb, model).out.split()[0] for verb in ("run", "check")] == ["done", "passed"]


def test_implementations_side_by_side(bench):
    rows = [line.split() for line in bench(RELU, "--impl", "mock:*").out.splitlines()]
    header = rows.index(["mock:tiled", "mock:plain", "milliseconds"])
    assert rows[header + 1][:4] == ["8.0000", "1.00x", "10.0000", "1.25x"]
    outcome = bench("eltwise 4 algorithm=exp", "--impl", "mock:*")
    assert outcome.status == 1 and "mock:plain: declines: computes only relu" in outcome.out


def test_each_order_of_a_model_keeps_its_own_column(bench, world):
    world.costs["plain"] = 2
    model = written("[model]\ninputs.x.shape = [8]\nops = [{ op = 'relu' }]")
    outcome = bench(model, "--impl", "mock:*", "--impl", "mock:p*", "--no-peak")
    assert "8.0000   4.00x  2.0000   1.00x" in outcome.out


def test_engines_side_by_side(bench, any_engine, monkeypatch):
    monkeypatch.setattr("dnnl_runtime.testing.bench", lambda pd, *_, **__: timing.Timing(2 - pd.engine.is_host, 3, 1))
    engines = list(dict.fromkeys(["cpu", str(any_engine)]))
    outcome = bench(RELU, *(word for engine in engines for word in ("--engine", engine)), "--no-peak")
    assert outcome.out.count("timed  ") == len(engines) and "passed" not in outcome.out
    assert ("1000.0000   1.00x  2000.0000   2.00x" in outcome.out) == (len(engines) == 2)


def test_names_stay_text_in_every_file(bench):
    pytest.importorskip("matplotlib")
    written(f"[[problem]]\nop = 'eltwise'\nshape = '8'\nalgorithm = 'relu'\nname = {json.dumps(NAME)}")
    outcome = bench("c.toml", "--csv", "r.csv", "--plot", "r.svg", "--save", "r.json")
    shown = NAME.replace("\x1b", "\\x1b")
    assert outcome.status == 0 and shown in outcome.out
    (row,) = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert row["name"] == f"'{shown}" and float(row["seconds"]) == pytest.approx(0.008)
    texts = list(ElementTree.parse("r.svg").getroot().itertext())
    assert any(shown in text for text in texts) and "peak of cpu in f32: 1 GFLOP/s, 2 GB/s" in texts
    assert json.loads(Path("r.json").read_text())["results"][0]["name"] == NAME


def test_a_baseline_fails_what_is_slower_than_the_threshold(bench, world):
    bench(RELU, "--save", "base.json")
    world.costs["tiled a1"] = 8.4
    outcome = bench(RELU, "eltwise 4 algorithm=relu", "--baseline", "base.json")
    assert outcome.status == 0 and "+5.0% time" in outcome.out and "not in the baseline" in outcome.out
    outcome = bench(RELU, "--baseline", "base.json", "--threshold", 4)
    assert outcome.status == 1 and "5.0% longer than the baseline's 8.0000 ms, and the threshold is 4%" in outcome.out


def test_a_baseline_of_other_implementations_is_refused(bench):
    bench(RELU, "--impl", "mock:plain", "--save", "base.json")
    assert "+0.0% time" in bench(RELU, "--impl", "mock:*", "--baseline", "base.json").out.replace("-0.0%", "+0.0%")
    assert "has none of these problems" in bench(RELU, "--impl", "mock:tiled", "--baseline", "base.json").err


def test_a_baseline_from_another_device_is_pointed_out(bench):
    bench(RELU, "--save", "base.json")
    written(Path("base.json").read_text().replace('"cpu: ', '"cpu: other '), "base.json")
    assert "warning: the baseline ran on cpu: other" in bench(RELU, "--baseline", "base.json").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline", "newer"], "has version 2, but this dnnl reads 1"),
        (["--baseline", "cut"], "is not valid JSON"),
        (["--baseline", "list"], "is not a run that `dnnl bench --save` wrote"),
        (["--baseline", "timeless"], "is damaged: result 1"),
        (["--baseline", "empty"], "has none of these problems"),
        (["--baseline", "gone"], "cannot read gone"),
        (["--baseline", "empty", "--save", "empty"], "is an input too"),
        (["--baseline", "empty", "--threshold", "-1"], "--threshold: expected"),
        (["--threshold", "5"], "applies to a --baseline"),
        (["--save", "out", "--csv", "./out"], "is the file of --save too"),
        (["--save", "gone/out"], "there is no folder gone"),
        (["--csv", "other.toml"], "got the config other.toml"),
        (["--plot", "r.gif"], "ends in .svg"),
        (["--trace", "t.json"], "applies to a [model]"),
        (["--impl", "mok:*"], "did you mean 'mock:*'"),
    ],
)
def test_bad_input_is_refused_before_any_work(bench, world, arguments, message):
    head = {"format": "dnnl-bench", "version": 1, "results": []}
    files = {"newer": head | {"version": 2}, "list": [], "timeless": head | {"results": [{}]}, "empty": head}
    for name, data in files.items():
        written(json.dumps(data), name)
    written("{", "cut")
    outcome = bench(RELU, *arguments)
    assert (outcome.status, outcome.out, world.runs) == (2, "", []) and message in outcome.err


def test_a_link_into_no_folder_is_refused_before_any_work(bench, world):
    Path("link").symlink_to("gone/out")
    outcome = bench(RELU, "--save", "link")
    assert (outcome.status, world.runs) == (2, []) and "--save: cannot write link: there is no folder" in outcome.err


def test_a_model_by_layers(bench):
    outcome = bench(written(MODEL), "--profile", "--trace", "t.json", "--csv", "r.csv")
    rows = [line.split() for line in outcome.out.splitlines() if line.endswith(("ReLU", "SoftMax"))]
    assert [(*row[:2], row[-2]) for row in rows] == [("8.0000", "100.0%", "=first"), ("0.0000", "0.0%", "last")]
    slices = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    times = [(each["name"], round(each["ts"]), round(each["dur"])) for each in slices]
    assert times == [("=first", 0, 8000), ("last", 8000, 0)]
    assert [row["layer"] for row in csv.DictReader(Path("r.csv").read_text().splitlines())] == ["", "'=first", "last"]


# tune


def test_tuning_combines_choices_and_dispatch_reads_them(dnnl_command):
    assert planned() == "tiled a1"
    (result,) = dnnl_command("tune", RELU, "--json").json
    assert (result["untuned_seconds"], result["seconds"]) == pytest.approx((0.008, 0.004))
    assert result["choices"] == {"tile": "c", "unroll": "2"} and planned() == "tiled c2"


def test_another_implementation_can_win(dnnl_command, world):
    world.costs["plain"] = 1
    assert dnnl_command("tune", RELU).status == 0 and planned() == "plain"


def test_a_gain_within_the_noise_does_not_count(dnnl_command, world):
    world.costs = {"tiled a1": 8, "tiled b1": 7.9}
    assert "the usual plan is the best" in dnnl_command("tune", RELU).out and planned() == "tiled a1"


def test_a_winner_that_does_not_last_is_dropped(dnnl_command, world, monkeypatch):
    def run(kernel, src, dst, run=world.run):
        world.costs["tiled c1"] = 12 if "tiled c2" in world.runs else 6
        run(kernel, src, dst)

    world.costs["tiled c2"] = 20
    monkeypatch.setattr(world, "run", run)
    assert "the usual plan is the best" in dnnl_command("tune", RELU).out and planned() == "tiled a1"


def test_a_wrong_plan_is_reported_and_never_stored(dnnl_command, world):
    world.wrong.add("tiled c2")
    outcome = dnnl_command("tune", RELU)
    assert outcome.status == 1 and "mock:tiled; tile: c; unroll: 2 is wrong" in outcome.out
    assert planned() == "tiled c1" and world.runs.count("tiled c2") == 1


def test_an_interrupt_keeps_what_was_found(dnnl_command, world):
    world.interrupting.add("tiled c2")
    outcome = dnnl_command("tune", RELU)
    assert outcome.status == 130 and "the winners so far are in" in outcome.err and planned() == "tiled c1"


def test_the_budget_ends_the_search(dnnl_command, world):
    first, second = dnnl_command("tune", RELU, "eltwise 4 algorithm=relu", "--seconds", 0.05, "--json").json
    assert (first["trials"], second["trials"]) == (2, 0)


def test_a_short_search_does_not_undo_a_long_one(dnnl_command):
    dnnl_command("tune", RELU)
    dnnl_command("tune", RELU, "--seconds", 0.05)
    assert planned() == "tiled c2"


def test_what_was_left_out_of_the_search_is_not_overtaken(dnnl_command, world):
    world.costs["plain"] = 1
    dnnl_command("tune", RELU)
    dnnl_command("tune", RELU, "--order", "mock:tiled", "--strict")
    assert planned() == "plain"
    with dnnl.implementations(skip="mock:plain"):
        assert planned() == "tiled c2"


def test_the_layers_of_a_model_are_tuned(dnnl_command, bench):
    (result,) = dnnl_command("tune", written(MODEL), "--json").json
    assert (result["problem"], result["name"]) == ("eltwise 250x100", "=first")
    assert bench("c.toml", "--json").json[0]["seconds"] == pytest.approx(0.004)


@pytest.mark.parametrize("text", ['{"format": "dnnl-tu', '{"format": "dnnl-tuning", "version": 9}'])
def test_a_registry_that_cannot_be_read_stops_the_search_and_stays(dnnl_command, world, text):
    tuning.path.parent.mkdir()
    tuning.path.write_text(text)
    outcome = dnnl_command("tune", RELU)
    assert (outcome.status, world.runs) == (2, []) and f"error: the tuning registry {tuning.path}" in outcome.err
    assert tuning.path.read_text() == text
