"""The kit must catch each kind of fault, so it is tried on a plugin that has them planted."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import installed_engines

from dnnl_runtime.plugin import (
    CallLaunch,
    Implementation,
    Kernel,
    Plan,
    Prelu,
    hookimpl,
    read_array,
    registry,
    require,
    write_array,
)


def nothing(src, dst, values):
    return values


def wrong_tail(src, dst, values):
    values.reshape(-1)[values.size // 16 * 16 :] = 0
    return values


def unwritten_element(src, dst, values):
    values.reshape(-1)[-1] = read_array(dst.storage.data, dst.desc).reshape(-1)[-1]
    return values


def write_past_the_end(src, dst, values):
    dst.storage.data[dst.byte_offset + dst.desc.dtype.nbytes(dst.desc.span)] = 0
    return values


def write_to_an_input(src, dst, values):
    src.storage.data[src.byte_offset] ^= 1
    return values


def dirty_padding(src, dst, values):
    write_array(dst.storage.data, dst.desc, values)
    if dst.desc.is_padded:
        dst.storage.data[dst.desc.offset([extent - 1 for extent in dst.desc.padded_dims]) * 4] = 1


@dataclasses.dataclass(frozen=True)
class PlantedPlan(Plan, Kernel):
    fault: object

    def build(self):
        return self

    def bind(self, args):
        def run():
            x, slopes = (read_array(args[name].storage.data, args[name].desc) for name in ("src", "weights"))
            values = self.fault(args["src"], args["dst"], np.ascontiguousarray(np.where(x > 0, x, x * slopes)))
            if values is not None:
                write_array(args["dst"].storage.data, args["dst"].desc, values)

        return CallLaunch(run)


@dataclasses.dataclass(eq=False)
class Planted(Implementation):
    fault: object
    name, device_kind, rank, family = "planted:prelu", "cpu", 1, Prelu

    def plan(self, problem, device):
        require(self.fault and all(desc.dtype == "f32" for desc in problem.arguments.values()), "it is fussy")
        return PlantedPlan(problem.resolve(), self.fault)

    @hookimpl
    def dnnl_implementations(self):
        return [self]


@pytest.fixture
def conformance(dnnl_command):
    def run(fault, *flags):
        registry.register("planted", Planted(fault))
        try:
            return dnnl_command(*flags or ("conformance", "planted:*"))
        finally:
            registry.unregister("planted")

    return run


def test_registering_an_implementation_enrols_it(conformance):
    outcome = conformance(nothing, "conformance", "planted:*", "--json")
    assert outcome.status == 0 and len(outcome.json) == 20
    assert {(entry["impl"], entry["status"]) for entry in outcome.json} == {
        ("planted:prelu", "passed"),
        ("planted:prelu", "declined"),
    }


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (wrong_tail, "is 0, expected"),
        (unwritten_element, "is nan, expected"),
        (write_past_the_end, "dst: bytes outside the tensor were written"),
        (write_to_an_input, "src: it is an input, but was written"),
        (dirty_padding, "elements of the padding are not zero"),
    ],
)
def test_a_seeded_fault_is_caught_and_can_be_run_again(conformance, fault, message):
    outcome = conformance(fault)
    assert outcome.status == 1 and message in outcome.out
    command = next(line for line in outcome.out.splitlines() if "again: dnnl" in line).partition("dnnl")[2]
    assert conformance(fault, *shlex.split(command)).out.endswith("1 failed on cpu\n")


def test_declining_everything_is_no_pass(conformance):
    outcome = conformance(None)
    assert outcome.status == 1 and "untested" in outcome.out and "the first because" in outcome.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--op", "convolutoin"], "did you mean 'convolution'"),
        (["--cases", "0"], "--cases is 0"),
        (["--cases", "9" * 30], "expected 1 to"),
        (["nobody:*"], "matches no installed"),
    ],
)
def test_a_mistake_is_named(dnnl_command, flags, message):
    outcome = dnnl_command("conformance", *flags)
    assert outcome.status == 2 and message in outcome.err


def test_the_support_table_in_the_manual_is_what_dispatch_says(dnnl_command):
    capabilities = next((engine.capabilities for engine in installed_engines() if engine.kind == "ocl"), None)
    if not capabilities or "cl_khr_fp64" not in capabilities["extensions"]:
        pytest.skip("the table is for an OpenCL device with f64")
    page = Path(__file__).parents[2] / "docs" / "conformance.md"
    assert dnnl_command("conformance", "--support").out in page.read_text(encoding="utf-8")


def test_the_support_table_takes_no_filter(dnnl_command):
    assert dnnl_command("conformance", "--support", "--json").status == 2
