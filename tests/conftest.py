"""Settings and fixtures for all tests."""

import gc
import itertools
import os
import tempfile
from collections import defaultdict

import hypothesis
import pytest

pytest.register_assert_rewrite("support")

from support import RUNS_ALL, installed_engines, installed_targets, pocl  # noqa: E402

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")

ECONOMIES = {
    "POCL_WORK_GROUP_SPECIALIZATION": "0",  # Or PoCL compiles every kernel twice.
    "GOMP_SPINCOUNT": "1000",  # Idle threads would spin on the cores of the other workers.
    "OPENBLAS_NUM_THREADS": "1",
}


def pytest_configure(config):
    gc.set_threshold(50_000)
    for name, value in ECONOMIES.items():
        os.environ.setdefault(name, value)
    folder = tempfile.TemporaryDirectory(prefix="dnnl-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["DNNL_TUNING_FILE"] = os.path.join(folder.name, "tuning.json")
    if not os.environ.get("DNNL_CACHE_DIR"):
        os.environ["DNNL_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    """Of a `thinned` sweep, the host runs every case, and a device, which compiles slowly, every third."""
    if RUNS_ALL:
        return
    turns, left_out = defaultdict(itertools.count), set()
    for item in (item for item in items if item.get_closest_marker("thinned")):
        params = item.callspec.params
        engine = params["any_engine"] if "any_engine" in params else params["target"].engine
        if not engine.is_host and next(turns[item.function, params.get("target"), engine]) % 3:
            left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all of PyTorch.


@pytest.fixture(scope="session", autouse=True)
def quick_pocl():
    if any(engine.kind == "ocl" for engine in installed_engines()):
        pocl.take_shortcuts()


def pytest_generate_tests(metafunc):
    """Installing a plugin enrols it in every test that takes `target` or `any_engine`."""
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", installed_targets(), ids=str)
    if "any_engine" in metafunc.fixturenames:
        metafunc.parametrize("any_engine", installed_engines(), ids=lambda engine: engine.kind)
