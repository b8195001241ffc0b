import ctypes
import gc
from types import SimpleNamespace

import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.api import dlpack

ARRAYS = {
    "row-major": lambda base: base,
    "transposed": lambda base: base.transpose(2, 0, 1),
    "sliced": lambda base: base[1:, :, ::2],
    "one row": lambda base: base[1, 2],
    "scalar": lambda base: base[1, 2, 3, ...],
}


@pytest.mark.parametrize("name", ARRAYS)
def test_numpy_arrays_are_shared_both_ways(name):
    base = np.zeros((2, 3, 5), np.float32)
    array = ARRAYS[name](base)
    memory = dnnl.asmemory(array)
    memory.write(np.ones(array.shape))
    assert base.sum() == array.sum() == array.size
    for view in (memory.numpy(), np.asarray(memory, copy=False), np.from_dlpack(memory)):
        assert view.shape == array.shape and view.ctypes.data == array.ctypes.data


def test_gaps_and_a_broadcast_that_cancel_in_size_are_still_shared():
    base = np.arange(4, dtype=np.float32)
    memory = dnnl.asmemory(np.broadcast_to(base[::3, np.newaxis], (2, 2)))
    base += 1
    assert memory.numpy().tolist() == [[1, 1], [4, 4]]


def test_a_memory_keeps_its_array_alive():
    memory = dnnl.asmemory(np.arange(100_000, dtype=np.float32)[::2])
    gc.collect()
    assert np.array_equal(memory.numpy(), np.arange(0, 100_000, 2))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("float32", "f32"),
        ("int8", "s8"),
        ("bfloat16", "bf16"),
        ("float8_e4m3fn", "f8_e4m3"),
        ("float8_e5m2", "f8_e5m2"),
    ],
)
def test_dlpack_tensors_are_shared_both_ways(theirs, ours):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, theirs)).T
    memory = dnnl.asmemory(tensor)
    assert memory.desc == md((3, 2), "ba", ours)
    assert memory.numpy().astype(int).tolist() == [[0, 3], [1, 4], [2, 5]]
    for back in (torch.from_dlpack(memory), torch.from_dlpack(memory.__dlpack__())):
        assert (back.dtype, back.data_ptr(), back.stride()) == (tensor.dtype, tensor.data_ptr(), tensor.stride())
    assert dnnl.Memory(md((6,), dtype=ours), buffer=tensor).numpy().ctypes.data == tensor.data_ptr()


def test_a_capsule_of_an_unknown_major_version_is_refused():
    capsule = np.ones(2, np.float32).__dlpack__(max_version=(1, 0))
    ctypes.c_uint32.from_address(dlpack._capsule_pointer(capsule, b"dltensor_versioned")).value = 2
    producer = SimpleNamespace(__dlpack__=lambda **options: capsule, __dlpack_device__=lambda: (1, 0))
    with pytest.raises(dnnl.InvalidArguments, match="it has version 2, expected 1"):
        dnnl.asmemory(producer)


def test_a_tensor_that_cannot_be_shared_says_why():
    torch = pytest.importorskip("torch")
    with pytest.raises(dnnl.InvalidArguments, match="gradient"):
        dnnl.asmemory(torch.ones(2, requires_grad=True))


def test_a_foreign_buffer_takes_any_descriptor_and_is_not_touched():
    buffer = bytearray(range(8))
    memory = dnnl.Memory(md((2, 3), "aB4b", "u8"), buffer=buffer)
    assert memory.numpy().tolist() == [[0, 1, 2], [4, 5, 6]] and buffer == bytearray(range(8))
    memory.write(np.full((2, 3), 9))
    assert list(buffer) == [9, 9, 9, 0] * 2


def test_new_host_memory_is_aligned_to_cache_lines():
    assert all(dnnl.Memory(md((size,))).numpy().ctypes.data % 64 == 0 for size in range(1, 20))


def test_views_share_the_buffer(any_engine):
    memory = dnnl.asmemory(np.zeros((4, 6), np.float32), any_engine)
    memory.view((2, 4), (1, 2)).reshape((2, 2, 2)).permute_axes((2, 0, 1)).write(np.arange(8).reshape(2, 2, 2))
    assert memory.numpy()[1:3, 2:].tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]] and memory.numpy().sum() == 28


def test_to_copies_only_if_it_must(any_engine):
    values = random_array((2, 5, 3))
    memory = dnnl.asmemory(values, any_engine)
    assert memory.to("abc") is memory.to("any") is memory.to(engine=any_engine) is memory
    blocked = memory.to("aBc4b")
    assert blocked.desc.tag == "aBc4b" and np.array_equal(blocked.to(engine="cpu").numpy(), values)
    assert np.array_equal(blocked.to(md((2, 5, 3), "cba", "f16"), "cpu").numpy(), values.astype(np.float16))


def test_map_reaches_the_bytes(any_engine):
    memory = dnnl.Memory(md((3,), dtype="u8"), any_engine)
    with memory.map() as data:
        data[:3] = [7, 8, 9]
    assert memory.numpy().tolist() == [7, 8, 9]


def test_a_blocked_memory_cannot_be_shared():
    with pytest.raises(BufferError, match="without blocks"):
        np.from_dlpack(dnnl.Memory(md((2, 5), "aB4b")))


FLOATS = np.zeros((4, 4), np.float32)
MISTAKES = {
    "has 64 bytes, but 17 f32 a needs 68": lambda: dnnl.Memory(md((17,)), buffer=FLOATS),
    "has 64 bytes, but 16 f32 a at 1 needs 68": lambda: dnnl.Memory(md((16,), offset0=1), buffer=FLOATS),
    "needs 128": lambda: dnnl.Memory(md((4, 4), "aB8b"), buffer=FLOATS),
    "not aligned": lambda: dnnl.Memory(md((2,)), buffer=FLOATS.view(np.uint8).ravel()[1:]),
    "buffer has gaps": lambda: dnnl.Memory(md((2,)), buffer=FLOATS[:, ::2]),
    "not contiguous host memory": lambda: dnnl.Memory(md((2,)), buffer=[1, 2]),
    "cannot back a memory": lambda: dnnl.Memory(md((2,), "any")),
    "expected a MemoryDesc": lambda: dnnl.Memory((2, 3)),
    "are negative or split elements": lambda: dnnl.asmemory(FLOATS[::-1]),
    "overlap": lambda: dnnl.asmemory(np.lib.stride_tricks.sliding_window_view(FLOATS[0], 2)),
    "masked elements": lambda: dnnl.asmemory(np.ma.masked_equal(FLOATS, 0)),
    "got a list": lambda: dnnl.asmemory([1.0]),
    "has shape (4,), expected (4, 4)": lambda: dnnl.asmemory(FLOATS).write(FLOATS[0]),
    "read-only": lambda: dnnl.Memory(md((1,)), buffer=bytes(4)).write([1]),
    "dst has dims (16,), expected (4, 4)": lambda: dnnl.asmemory(FLOATS).to(md((16,))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(dnnl.InvalidArguments) as raised:
        MISTAKES[message]()
    assert message in str(raised.value)
