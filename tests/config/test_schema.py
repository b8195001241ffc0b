from pathlib import Path

import jsonschema
import pytest
import tomli

from dnnl_runtime.config.json_schema import json_schema
from dnnl_runtime.config.manual import reference_page

ROOT = Path(__file__).parents[2]
SOFTMAX = "[[problem]]\nop = 'softmax'\nshape = '2x3'\n"
VALIDATOR = jsonschema.Draft7Validator(json_schema())


def test_the_reference_page_is_in_step():
    page = (ROOT / "docs/config-reference.md").read_text(encoding="utf-8")
    assert page == reference_page(), "run: dnnl schema --markdown > docs/config-reference.md"


def test_editors_accept_the_examples():
    VALIDATOR.check_schema(VALIDATOR.schema)
    examples = {path.name: tomli.loads(path.read_text(encoding="utf-8")) for path in ROOT.glob("configs/*.toml")}
    assert "demo.toml" in examples
    assert [(name, error.message) for name, each in examples.items() for error in VALIDATOR.iter_errors(each)] == []


@pytest.mark.parametrize(
    "text",
    [
        "version = 2",
        "[runtime]\nthreads = 0",
        "[defaults]\nalgorithm = 'rellu'",
        "[[problem]]\nop = 'softmax'",
        SOFTMAX + "bias = true",
        SOFTMAX + "algorithm = ['log', 'relu']",
        SOFTMAX + "layout.src = 3",
        SOFTMAX + "dropout_probability = 1.5",
        "[model]\nops = [{ op = 'rellu' }]",
    ],
)
def test_editors_see_mistakes(text):
    assert not VALIDATOR.is_valid(tomli.loads(text))
