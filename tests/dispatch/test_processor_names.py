"""Processors of different kinds do not share their tuned plans."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from dnnl_runtime.device import processor


def arm(*parts, more=""):
    return "".join(f"processor\t: 0\n{more}CPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for part in parts)


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ("processor\t: 0\nmodel\t\t: 1\nmodel name\t: AMD EPYC 7B13 \n\nprocessor\t: 1\n", "AMD EPYC 7B13"),
        (arm("0xd0c", "0xd0c"), "Arm 0x41:0xd0c"),
        (arm("0xd40", more="model name\t: ARMv8 Processor rev 1 (v8l)\n"), "Arm 0x41:0xd40"),
        (arm("0xd0b", "0xd05", "0xd05"), "Arm 0x41:0xd05 + 0x41:0xd0b"),
        ("", ""),
    ],
)
def test_linux_names_a_model_or_the_kinds_of_cores(tmp_path, facts, name):
    (path := tmp_path / "cpuinfo").write_text(facts)
    assert processor.name_in_cpuinfo(path) == name


def test_macos_is_asked_for_the_brand(monkeypatch):
    def sysctlbyname(key, name, *rest):
        name.value = {b"machdep.cpu.brand_string": b"Apple M2 Pro"}[key]
        return 0

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
        assert processor.processor_name.__wrapped__() == "Apple M2 Pro"
