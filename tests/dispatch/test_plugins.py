"""Any subset of plugins works, and a broken one harms only itself."""

import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl


def relu_on(engine):
    src = dnnl.asmemory(np.float32([-1, 2]), engine)
    pd = dnnl.eltwise_forward(engine, src.desc, src.desc, algorithm="relu")
    dnnl.Primitive(pd).execute(dnnl.Stream(engine), src=src, dst=src).wait()
    assert src.numpy().tolist() == [0, 2]
    return pd.impl


def test_each_plugin_works_alone(installed, target):
    installed(str(target))
    assert relu_on(target.engine).startswith(f"{target}:")


def test_without_plugins_memory_works_and_the_rest_says_what_to_install(installed):
    installed()
    assert dnnl.asmemory(np.float32([1, 2])).view((1,), (1,)).numpy() == 2
    with pytest.raises(dnnl.Unimplemented, match=r"(?s)install dnnl-runtime-cpu-numba.*install dnnl-runtime-reference"):
        relu_on("cpu")
    with pytest.raises(dnnl.DeviceError, match=r"no GPU was found; the kinds here are cpu\n  install dnnl-runtime-ocl"):
        dnnl.Engine("gpu")


HOOK = "from dnnl_runtime.plugin import *\n@hookimpl\ndef dnnl_implementations():\n    "
BROKEN = {
    "ModuleNotFoundError: No module named 'not_installed'": "import not_installed",
    "SyntaxError": "def",
    "needs version 99 of the plugin interface, and this is": "DNNL_INTERFACE = 99\n" + HOOK + "raise SystemExit",
    "DNNL_INTERFACE is '1'": "DNNL_INTERFACE = '1'",
    "may need a newer plugin interface": "from dnnl_runtime.plugin import Tomorrow",
    "'Tomorrow'; it may need a newer": "from dnnl_runtime import plugin\nplugin.Tomorrow",
    "SystemExit: no licence": "raise SystemExit('no licence')",
    "ZeroDivisionError": HOOK + "return 1 / 0",
    "returned the class Implementation, expected an instance": HOOK + "return [Implementation]",
    "needs `name`, a str": HOOK + "return [object()]",
    "did you mean 'dnnl_implementations'": HOOK.replace("implementations", "implementation") + "return []",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_plugin_is_reported_and_breaks_nothing(installed, message):
    registry = installed("reference", broken=BROKEN[message])
    assert relu_on("cpu") == "reference:eltwise"
    assert message in "".join(registry.plugins()["broken"].errors.values())
    for options in ({"skip": "*"}, {"order": "broken:*"}):
        with pytest.raises(dnnl.Error, match="plugin broken: ") as raised:
            dnnl.eltwise_forward("cpu", md((2,)), algorithm="relu", **options)
        assert message in str(raised.value)


def test_a_plugin_says_why_it_has_no_device(installed):
    installed(
        absent="""
        import dnnl_runtime.plugin

        @dnnl_runtime.plugin.hookimpl
        def dnnl_devices():
            raise dnnl_runtime.DeviceError("install the driver")
        """
    )
    with pytest.raises(dnnl.DeviceError, match="plugin absent: install the driver"):
        dnnl.Engine("npu")


def test_a_plugin_may_use_the_registry_while_it_is_imported(installed):
    installed(
        eager="""
        from dnnl_runtime.plugin import registry
        registry.implementations()
        from dnnl_reference import dnnl_implementations
        """
    )
    assert relu_on("cpu") == "reference:eltwise"


def test_plugins_come_and_go_by_hand(installed):
    reference = metadata.entry_points(group="dnnl_runtime")["reference"].load()
    registry = installed()
    registry.register("mine", reference)
    assert dnnl.ops.eltwise(np.float32([-3]), "abs") == 3
    with pytest.raises(dnnl.InvalidArguments, match="registered already"):
        registry.register("mine", reference)
    registry.unregister("mine")
    with pytest.raises(dnnl.Unimplemented):
        dnnl.ops.eltwise(np.float32([-3]), "abs")


def test_importing_the_core_loads_no_plugin():
    script = "import sys, dnnl_runtime; dnnl_runtime.Stream('cpu'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"dnnl_reference", "dnnl_cpu_numba", "dnnl_ocl", "numba", "llvmlite", "pyopencl"} & set(modules)
