"""Running a primitive so that any stray access shows."""

import numpy as np

import dnnl_runtime as dnnl
from dnnl_runtime.testing import Guarded


def execute_guarded(pd, data, *, actual=None, in_place=None):
    """The outputs by name. `data` has the inputs, and the outputs that are read too.

    `actual` fills in descriptors with runtime dims; `in_place` names the input that serves as the result too.
    """
    descs = {**pd.arguments, **(actual or {})}
    tensors = {name: Guarded(desc, pd.engine, data.get(name), fence="end") for name, desc in descs.items()}
    if in_place:
        tensors[pd.outputs[0]] = tensors[in_place]
    scratchpad = Guarded(pd.scratchpad_desc, pd.engine, fence="end")
    launches = dnnl.Primitive(pd).bind({name: tensor.memory for name, tensor in tensors.items()}, scratchpad.memory)
    with dnnl.Stream(pd.engine) as stream:
        stream.submit(launches)
    assert not scratchpad.faults_as_output(), f"the scratchpad of {pd.impl}"
    for name in tensors.keys() - {in_place}:
        faults = tensors[name].faults_as_output() if name in pd.outputs else tensors[name].faults_as_input()
        assert not faults, f"{name} of {pd.impl}"
    return {name: np.array(tensors[name].memory.numpy()) for name in pd.outputs}
