"""Work that plugins leave to other threads while a model compiles."""

import threading

import pytest
from graph.test_program import layers

from dnnl_runtime.dispatch import background
from dnnl_runtime.dispatch.background import compiling_on_all_cores, in_background, reporting_progress


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(background, "get_num_threads", lambda: 3)


def test_outside_a_model_the_work_is_done_at_once():
    done = []
    in_background(lambda: done.append(threading.get_ident()))
    assert done == [threading.get_ident()]


def test_jobs_run_side_by_side_and_end_with_the_block():
    together, done, before = threading.Barrier(3), [], threading.active_count()
    with compiling_on_all_cores():
        for _ in range(3):
            in_background(lambda: done.append(together.wait(60)))
    assert sorted(done) == [0, 1, 2] and threading.active_count() == before


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), compiling_on_all_cores():
        in_background(lambda: 1 / 0)


def test_work_that_an_error_has_cut_off_is_done_when_it_is_needed():
    with pytest.raises(KeyError), compiling_on_all_cores():
        results = [in_background(lambda n=n: n * n) for n in range(200)]
        raise KeyError
    assert [result() for result in results] == [n * n for n in range(200)]


def test_a_compilation_reports_its_progress(monkeypatch):
    monkeypatch.setattr(background, "_SECONDS_BETWEEN_REPORTS", 0)
    reports = []
    with reporting_progress(lambda *counts: reports.append(counts)):
        layers(3)
    done = [count for count, _ in reports]
    assert done == sorted(done) and done[-1] >= 5 and all(count <= known for count, known in reports)
