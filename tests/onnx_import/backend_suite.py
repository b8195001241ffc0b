"""ONNX's own backend tests, through `dnnl_runtime.onnx.Backend`. Each must pass, or be refused with a `dnnl.Error`.

python tests/onnx_import/backend_suite.py [--device ocl] [--open-dims] [--verbose] [GLOB...]
"""

import argparse
import copy
import fnmatch
import functools
import math
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import dnnl_runtime as dnnl
from dnnl_runtime.onnx import Backend

LEAST_NODE_CASES = 2044
LIGHT_MODELS = 9
DRAWN = ("test_bernoulli*", "test_training_dropout", "test_training_dropout_default*", "test_training_dropout_mask")
"""These store numbers that NumPy drew, which the standard does not fix. Only their types and dims are compared."""
_ROUNDED_BY_NUMPY = ("test_dft_inverse", "test_dft_inverse_opset19")
"""These store 1.9e-7 where the true value is 0, which is beyond their own tolerance, so they are worked out in f64."""


class Case(NamedTuple):
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are generated on import, with overflows on purpose.
        cases = {
            each.name: Case(each.model, each.data_sets, each.rtol, each.atol) for each in load_model_tests(kind="node")
        }
    for name in _ROUNDED_BY_NUMPY:
        ((inputs, _),) = cases[name].data_sets
        spectrum = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
        cases[name] = cases[name]._replace(
            data_sets=[(inputs, [np.float32(np.stack([spectrum.real, spectrum.imag], -1))])]
        )
    return cases


def light_cases():
    """With the ramp of inputs for which ONNX stores the outputs."""
    cases = {}
    for each in load_model_tests(kind="real"):
        path = Path(onnx.__file__).parents[1] / each.url
        model = onnx.load(path)
        stored = {tensor.name for tensor in model.graph.initializer}
        ports = [port.type.tensor_type for port in model.graph.input if port.name not in stored]
        shapes = [[dim.dim_value for dim in port.shape.dim] for port in ports]
        inputs = [(np.arange(math.prod(dims)).reshape(dims) / math.prod(dims)).astype(np.float32) for dims in shapes]
        outputs = [onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))]
        cases[path.stem] = Case(model, [(inputs, outputs)], each.rtol, each.atol)
    return cases


def run(case, device="CPU", *, is_drawn=False):
    """Raises `dnnl.Error` for a refusal, and `AssertionError` for a wrong value."""
    prepared = Backend.prepare(case.model, device)
    for data_set in case.data_sets:
        inputs, outputs = (list(map(_as_array, side)) for side in data_set)
        results = prepared.run(inputs)
        if is_drawn:
            assert [(each.dtype, each.shape) for each in results] == [(each.dtype, each.shape) for each in outputs]
        else:
            _assert_similar(outputs, results, case)


def _assert_similar(want, got, case):
    """ONNX's runner cannot compare a scalar in a sequence, and does not compare the lengths of sequences."""
    if isinstance(want, list | tuple):
        assert isinstance(got, list | tuple)
        for each, other in zip(want, got, strict=True):
            _assert_similar(each, other, case)
    elif want is None:
        assert got is None
    else:
        Runner.assert_similar_outputs([want], [got], case.rtol, case.atol)


def with_open_dims(case):
    """The same case, in a model that fixes no dim of its inputs."""
    model = copy.deepcopy(case.model)
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()
    return case._replace(model=model)


def _as_array(item):
    return onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def _tally(title, cases, options):
    counts = Counter(passed=0, drawn=0, refused=0, wrong=0)
    for name, case in cases.items():
        if options.globs and not any(fnmatch.fnmatch(name, glob) for glob in options.globs):
            continue
        try:
            is_drawn = any(fnmatch.fnmatch(name, glob) for glob in DRAWN)
            run(with_open_dims(case) if options.open_dims else case, options.device, is_drawn=is_drawn)
            verdict, reason = "drawn" if is_drawn else "passed", ""
        except dnnl.Error as refusal:
            verdict, reason = "refused", str(refusal)
        except Exception as fault:
            verdict, reason = "wrong", f"{type(fault).__name__}: {fault}"
        counts[verdict] += 1
        if verdict == "wrong" or options.verbose:
            print(f"{verdict} {name} {' '.join(reason.split())[:400]}", flush=True)
    print(f"{title}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="only the cases of these names")
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--open-dims", action="store_true", help="leave every dim of the inputs open")
    parser.add_argument("--verbose", action="store_true", help="a line for every case")
    options = parser.parse_args()
    nodes, light = _tally("node cases", node_cases(), options), _tally("light models", light_cases(), options)
    is_enough = options.globs or (nodes["passed"] >= LEAST_NODE_CASES and light["passed"] == LIGHT_MODELS)
    return 0 if is_enough and not nodes["wrong"] and not light["wrong"] else 1


if __name__ == "__main__":
    sys.exit(main())
