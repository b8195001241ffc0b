"""What `Primitive.execute` takes, and what it refuses before any kernel runs."""

import pickle
import weakref

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM


@pytest.fixture(autouse=True)
def on_the_reference():
    with dnnl.implementations(order="reference:*"):
        yield


def doubling(src, dst=None, **options):
    return dnnl.Primitive(dnnl.eltwise_forward("cpu", src, dst or src, algorithm="linear", alpha=2, **options))


def counting(*dims):
    return dnnl.asmemory(np.arange(np.prod(dims), dtype=np.float32).reshape(dims))


def test_a_submemory_runs_on_the_parent_and_on_any_view_like_it():
    memory, stream = counting(3, 4), dnnl.Stream()
    primitive = doubling(memory.desc.submemory((1, 2), (0, 1)))
    primitive.execute(stream, src=memory, dst=memory)
    elsewhere = memory.view((1, 2), (2, 2))
    primitive.execute(stream, src=elsewhere, dst=elsewhere)
    assert memory.numpy().tolist() == [[0, 2, 4, 3], [4, 5, 6, 7], [8, 9, 20, 22]]


def test_a_nested_submemory_runs_on_each_ancestor():
    memory = counting(8)
    middle = memory.view((5,), (2,))
    primitive, dst = doubling(middle.desc.submemory((2,), (1,)), md((2,))), dnnl.Memory(md((2,)))
    for src, want in [(memory, [6, 8]), (middle, [6, 8]), (memory.view((5,), (3,)), [8, 10])]:
        primitive.execute(dnnl.Stream(), src=src, dst=dst)
        assert dst.numpy().tolist() == want


def test_interleaved_views_do_not_overlap():
    array = np.arange(6, dtype=np.float32)
    src, dst = dnnl.asmemory(array[0::2]), dnnl.asmemory(array[1::2])
    doubling(src.desc).execute(dnnl.Stream(), src=src, dst=dst)
    assert array.tolist() == [0, 0, 2, 4, 4, 8]


def test_post_op_operands_go_by_position():
    post_ops = [dnnl.post.eltwise("square"), dnnl.post.binary("add", md((1,)))]
    dst, ten = counting(3), dnnl.asmemory(np.float32([10]))
    doubling(dst.desc, post_ops=post_ops).execute(dnnl.Stream(), src=counting(3), dst=dst, post_ops={1: ten})
    assert dst.numpy().tolist() == [10, 14, 26]


def test_a_repeated_execution_follows_its_arguments():
    primitive, stream, dst = doubling(md((1,))), dnnl.Stream(), counting(1)
    for value in range(50):  # Each memory dies at once, so the next may get its address.
        primitive.execute(stream, src=dnnl.asmemory(np.float32([value])), dst=dst)
        assert dst.numpy() == 2 * value


def test_a_primitive_does_not_keep_its_arguments_alive():
    primitive, memory = doubling(md((4,))), counting(4)
    primitive.execute(dnnl.Stream(), src=memory, dst=memory)
    storage = weakref.ref(memory.storage)
    del memory
    assert storage() is None


def test_bound_launches_run_again_and_again():
    memory, stream = counting(3), dnnl.Stream()
    launches = doubling(memory.desc).bind({"src": memory, "dst": memory})
    first = stream.submit(launches * 2)
    assert stream.submit(launches, wait_for=[first]).is_done and memory.numpy().tolist() == [0, 8, 16]


def test_a_primitive_and_its_engine_survive_pickling():
    primitive, memory = doubling(md((3,))), counting(3)
    copy = pickle.loads(pickle.dumps(primitive))
    copy.execute(dnnl.Stream(), src=memory, dst=memory)
    assert copy.pd == primitive.pd and copy.pd.engine is dnnl.Engine("cpu") and memory.numpy().tolist() == [0, 2, 4]


SRC, WHOLE = counting(2, 3), counting(3, 3)
MISTAKES = {
    "unknown argument 'scr'": {"scr": SRC},
    "unknown argument 'post_ops[0]'": {"post_ops": {0: SRC}},
    "missing argument src": {"src": None},
    "src is a ndarray, expected a Memory": {"src": SRC.numpy()},
    "src is 2x2 f32 ab, but the primitive was made for 2x3 f32 ab": {"src": counting(2, 2)},
    "src is 2x3 f32 ba": {"src": dnnl.Memory(md((2, 3), "ba"))},
    "src is 2x3 s32": {"src": dnnl.Memory(md((2, 3), dtype="s32"))},
    "src is 2x3 f32 strides (4, 1)": {"src": counting(2, 4).view((2, 3), (0, 0))},
    "dst is read-only": {"dst": dnnl.Memory(md((2, 3)), buffer=bytes(24))},
    "dst overlaps src": {"src": WHOLE.view((2, 3), (0, 0)), "dst": WHOLE.view((2, 3), (1, 0))},
    "wait_for holds 'soon'": {"wait_for": ["soon"]},
    "expected a Stream": {"stream": "cpu"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(message):
    arguments = {"stream": dnnl.Stream(), "src": SRC, "dst": counting(2, 3)} | MISTAKES[message]
    before = arguments["dst"].numpy().copy()
    with pytest.raises(dnnl.InvalidArguments) as raised:
        doubling(md((2, 3))).execute(**arguments)
    assert message in str(raised.value) and np.array_equal(arguments["dst"].numpy(), before)


def test_a_matmul_cannot_run_in_place():
    square = counting(3, 3)
    primitive = dnnl.Primitive(dnnl.matmul("cpu", square.desc, square.desc))
    with pytest.raises(dnnl.InvalidArguments, match="dst overlaps src"):
        primitive.execute(dnnl.Stream(), src=square, weights=counting(3, 3), dst=square)


@pytest.mark.parametrize(
    ("src", "dst", "message"),
    [((4, 3), (5, 3), r"dst has dims \(5, 3\), expected \(4, 3\)"), ((4, 2), (4, 2), r"made for \?x3")],
)
def test_runtime_dims_must_agree_at_execution(src, dst, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        doubling(md((RUNTIME_DIM, 3))).execute(dnnl.Stream(), src=counting(*src), dst=counting(*dst))
