"""The seeded networks are the ones that they are named after, and their results can tell right from wrong."""

import numpy as np
import pytest

from benchmarks.models import networks, runtimes

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")


@pytest.mark.parametrize(
    ("name", "millions"), [("resnext-50", 25.0), ("densenet-121", 8.0), ("efficientnet-b0", 5.3), ("yolo-n", 3.2)]
)
def test_a_network_has_its_published_size_and_depends_on_its_input(name: str, millions: float) -> None:
    module, case = networks.module(name), networks.Case.single(name)
    first, second = (module(torch.from_numpy(case.input(seed=seed))).numpy() for seed in (0, 1))
    assert round(sum(each.numel() for each in module.parameters()) / 1e6, 1) == millions
    assert 0.1 < np.sqrt(np.mean(first**2)) < 10
    assert runtimes.distance(first, second) > 0.05


def test_weights_do_not_depend_on_the_global_generator() -> None:
    """The sides of a benchmark build their modules in different processes."""
    first, second = (networks.module("whisper-tiny").state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
