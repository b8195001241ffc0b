import json

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.dispatch import Overrides, Selection, TunedPlan, tuning
from dnnl_runtime.plugin import choose
from dnnl_runtime.testing import check

pytest.importorskip("dnnl_cpu_numba")


@pytest.fixture(autouse=True)
def registry_file(tmp_path):
    tuning.use(tmp_path / "tuning.json")
    yield tuning.path
    tuning.use(None)


def matmul(rows=24, **options):
    return dnnl.matmul("cpu", dnnl.MemoryDesc((rows, 8)), dnnl.MemoryDesc((8, 16), "f32", "any"), **options)


def tune_to_second(pd, name):
    """Store the second candidate of one choice, and forget all but the file."""
    problem, device = problem_of(pd), pd.engine.device
    selection = Selection(problem, device, Overrides(), [TunedPlan(pd.impl, {})])
    selection.first_accepting()
    second = selection.choices[pd.impl].offered[name][1]
    tuning.store(problem, device, [TunedPlan(pd.impl, {name: second})])
    tuning.use(tuning.path)
    return second


def test_outside_a_plan_the_first_is_chosen():
    assert choose("tile", [4, 8]) == 4
    with pytest.raises(dnnl.InvalidArguments, match="the choice of tile has no candidates"):
        choose("tile", [])


def test_the_winner_steers_its_problem_alone():
    usual, other = matmul(), matmul(rows=25)
    rows = tune_to_second(usual, "tile rows")
    tuned = matmul()
    assert f" {rows}x" in tuned.details and tuned != usual
    assert "(tuned)" in tuned.explain() and check(tuned).passed
    assert matmul(rows=25) == other


def test_a_deterministic_problem_is_never_steered():
    usual = matmul(deterministic=True)
    tune_to_second(usual, "tile rows")
    assert matmul(deterministic=True) == usual


def test_the_parts_of_a_composed_plan_have_choices_of_their_own():
    def rnn():
        layer, weights = dnnl.MemoryDesc((2, 24, 16)), dnnl.MemoryDesc((1, 1, 16, 1, 16))
        given = {"src_layer": layer, "weights_layer": weights, "weights_iter": weights}
        return dnnl.vanilla_rnn_forward("cpu", prop_kind="forward_training", **given)

    usual = rnn().details.split("; ")
    tune_to_second(rnn(), "tile rows #2")
    assert sum(a != b for a, b in zip(usual, rnn().details.split("; "), strict=True)) == 1


def test_a_winner_that_is_gone_leaves_the_heuristic():
    usual = matmul()
    plans = [TunedPlan("gone:matmul", {}), TunedPlan(usual.impl, {"tile rows": "1000", "gone": "1"})]
    tuning.store(problem_of(usual), usual.engine.device, plans)
    assert matmul() == usual


def test_the_winner_goes_before_the_ranks_and_after_the_order():
    usual = matmul()
    tuning.store(problem_of(usual), usual.engine.device, [TunedPlan("reference:matmul", {})])
    assert matmul().impl == "reference:matmul"
    assert matmul(order="cpu_numba:*").impl == matmul(skip="reference:*").impl == usual.impl


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "dnnl-tuning", "vers', "is damaged: Unterminated string"),
        ("[]", "is not a dnnl-tuning file"),
        (json.dumps({"format": "dnnl-tuning", "version": 2}), "has version 2, and this dnnl-runtime reads 1"),
        (json.dumps({"format": "dnnl-tuning", "version": 1, "devices": {"cpu": {"ab": 1}}}), "entry ab lacks"),
    ],
)
def test_a_registry_that_cannot_be_read_is_named_and_left_alone(registry_file, text, message):
    registry_file.write_text(text)
    with pytest.warns(RuntimeWarning, match=message):
        pd = matmul()
    with pytest.raises(dnnl.ConfigError, match=message):
        tuning.store(problem_of(pd), pd.engine.device, [TunedPlan(pd.impl, {})])
    assert registry_file.read_text() == text


@pytest.mark.filterwarnings("error")
def test_a_user_without_a_home_folder_has_no_tuned_plans():
    tuning.use("~no such user/tuning.json")
    assert check(matmul()).passed
    with pytest.raises(dnnl.ConfigError, match="no home folder"):
        tuning.require_writable()
