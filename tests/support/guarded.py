"""Running a primitive so that any stray access shows."""

import numpy as np

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import read_array, write_array

GUARD_BYTES = 256
POISON = 0xFF  # NaN in the float types, so a stray read spoils the result.


class Guarded:
    """A tensor amid poison, which fills guards on both sides and all gaps. Without values it is poison itself."""

    def __init__(self, desc, engine, values=None):
        self.desc = desc.at_offset(desc.offset0 + GUARD_BYTES * 8 // desc.dtype.bits)
        nbytes = desc.dtype.nbytes(self.desc.offset0) + desc.nbytes + GUARD_BYTES
        self._before = np.full(nbytes, POISON, np.uint8)
        if values is not None:
            write_array(self._before, self.desc, np.asarray(values).astype(desc.dtype.numpy))
        self._buffer = dnnl.Memory(dnnl.MemoryDesc((nbytes,), "u8"), engine)
        self._buffer.write(self._before)
        self.memory = dnnl.Memory(self.desc, engine, buffer=self._buffer)

    def assert_unchanged(self, what):
        assert np.array_equal(self._buffer.numpy(), self._before), f"{what} is an input, but was written"

    def result(self, what):
        """The values, once it is certain that the padding is zero and nothing else was written."""
        after = np.array(self._buffer.numpy())
        values = np.array(read_array(after, self.desc))
        tidied, expected = after.copy(), self._before.copy()
        write_array(tidied, self.desc, values)
        write_array(expected, self.desc, values)
        stray = np.flatnonzero(tidied != expected) - GUARD_BYTES
        assert not stray.size, f"{what}: bytes outside the tensor were written, at {stray[:8]} from the buffer's start"
        dirty = np.flatnonzero(tidied != after) - GUARD_BYTES
        assert not dirty.size, f"{what}: the padding is not zero, at bytes {dirty[:8]}"
        return values


def execute_guarded(pd, data, *, actual=None, in_place=None):
    """The outputs by name. `data` has the inputs, and dst if a sum reads it.

    `actual` fills in descriptors with runtime dims; `in_place` names the input that serves as dst too.
    """
    descs = {**pd.arguments, **(actual or {})}
    tensors = {name: Guarded(desc, pd.engine, data.get(name)) for name, desc in descs.items()}
    if in_place:
        tensors["dst"] = tensors[in_place]
    scratchpad = Guarded(dnnl.MemoryDesc((pd.scratchpad_size,), "u8"), pd.engine)
    launches = dnnl.Primitive(pd).bind({name: tensor.memory for name, tensor in tensors.items()}, scratchpad.memory)
    with dnnl.Stream(pd.engine) as stream:
        stream.submit(launches)
    scratchpad.result(f"the scratchpad of {pd.impl}")
    for name in tensors.keys() - {*pd.outputs, in_place}:
        tensors[name].assert_unchanged(f"{name} of {pd.impl}")
    return {name: tensors[name].result(f"{name} of {pd.impl}") for name in pd.outputs}
