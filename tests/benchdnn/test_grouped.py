"""The option --grouped of the matmul driver, and the config keys that it stands for."""

from pathlib import Path

import pytest

from dnnl_runtime import benchdnn, config
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.errors import ConfigError
from dnnl_runtime.testing import reference_only
from dnnl_runtime.testing.execution import bind


def job_of(options):
    ((job,),) = (group.jobs() for group in benchdnn.read_commands(["--matmul", *options.split()]))
    return job


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        (
            "--grouped=0:3:2+0+7:7 --bia-dt=bf16 --attr-post-ops=mul:f32:0+pow:1:2+mul:f16:3:grouped 9x4:3x4x5",
            "9x4:3x4x5 bias=bf16 post_ops=mul:f32:per_group+pow:1:2+mul:f16:3:ab",
        ),
        ("--grouped=1:3:2+0+7 --dtag=acb 4x9:9x5", "4x9:9x5:3x4x5 layout.dst=acb"),
    ],
)
def test_it_runs_a_grouped_matmul_with_those_sizes(options, keys):
    with reference_only():
        job, (case,) = job_of(options), config.load(Path(f"grouped_matmul {keys}")).cases
        subject = job.frontend.subject(job.problem, job.options, job.settings)
        assert problem_of(subject._pd) == problem_of(case.describe())
        assert bind(subject._pd, **subject._conditions).memories["ends"].numpy().tolist() == [2, 2, 9]
        assert subject.check().passed


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--grouped=0:2:1+2 4x3:2x3x5", "add up to 3, but the axis that they cut has 4"),
        ("--grouped=0:2:1+3 4x3:3x3x5", "another number of groups"),
        ("--grouped=1:2:1+2 4x3:2x3x5", "need MxK:KxN"),
        ("--grouped=0:2:1+3 --bia-dt=f32 --bia_mask=1 4x3:2x3x5", "only --bia_mask=2"),
        ("--attr-post-ops=mul:f32:per_group 4x3:3x5", "for the post-ops of a grouped matmul"),
    ],
)
def test_options_that_do_not_fit_the_shape(options, reason):
    outcome = benchdnn.run(job_of(options))
    assert outcome.status == "INVALID_ARGUMENTS" and reason in outcome.reason


@pytest.mark.parametrize(("value", "message"), [("0:3:1+2", "2 sizes for 3 groups"), ("2:1:4", "the axis 0 or 1")])
def test_a_malformed_value(value, message):
    with pytest.raises(ConfigError, match=message):
        job_of(f"--grouped={value} 4x3:2x3x5")
