"""oneDNN's life cycle: partitions, compiled and executed by hand."""

import random

import numpy as np
import pytest
from graph.oracle import OIX, Twin
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph, LogicalTensor, Op, Partition, Tensor


def f32(id, dims=None, *rest, **layout):
    return LogicalTensor(id, "f32", dims, *rest, **layout)


def partitions_of(*ops, policy="fusion"):
    graph = Graph()
    for id, (kind, inputs, outputs) in enumerate(ops):
        graph.add_op(Op(id, kind, [f32(each) for each in inputs], [f32(each) for each in outputs]))
    graph.finalize()
    return graph.get_partitions(policy)


def ids(tensors):
    return [tensor.id for tensor in tensors]


def execute(compiled, *inputs):
    outputs = [Tensor(port, compiled.engine) for port in compiled.outputs]
    compiled.execute(dnnl.Stream(compiled.engine), inputs, outputs).wait()
    return [output.numpy() for output in outputs]


@pytest.fixture
def product():
    """relu(tensor 0 @ tensor 1) is tensor 3."""
    (partition,) = partitions_of(("MatMul", [0, 1], [2]), ("ReLU", [2], [3]))
    return partition


def test_a_partition_tells_what_it_holds(product):
    assert (product.is_supported(), product.backend, product.engine_kind) == (True, "primitives", "cpu")
    assert (product.op_ids, ids(product.input_ports), ids(product.output_ports)) == ((0, 1), [0, 1], [3])


def test_the_debug_policy_leaves_each_op_alone():
    partitions = partitions_of(("ReLU", [2], [3]), ("MatMul", [0, 1], [2]), policy="debug")
    assert [each.op_ids for each in partitions] == [(1,), (0,)]


def test_end_makes_an_inner_tensor_an_output():
    inner, end = partitions_of(("Exp", [0], [1]), ("ReLU", [1], [2]), ("End", [1], []))
    assert ids(inner.output_ports) == [1, 2] and not end.is_supported()


def test_a_foreign_op_on_one_side_of_a_diamond_splits_it():
    partitions = partitions_of(("Exp", [0], [1]), ("Wildcard", [1], [2]), ("Tanh", [1], [3]), ("Add", [2, 3], [4]))
    assert [(each.op_ids, each.is_supported()) for each in partitions] == [((0, 2), True), ((1,), False), ((3,), True)]
    with pytest.raises(dnnl.Unimplemented, match="supports Wildcard"):
        partitions[1].compile([f32(1, (2,))], [f32(2)])


@pytest.mark.parametrize("seed", range(30))
def test_partitions_cover_the_graph_and_never_wait_for_each_other(seed):
    rng = random.Random(seed)
    ops = [(rng.choice(["Add", "Add", "Wildcard"]), rng.choices(range(id), k=2), [id]) for id in range(3, 28)]
    rng.shuffle(ops)
    ready, partitions = {0, 1, 2}, partitions_of(*ops)
    assert sorted(id for each in partitions for id in each.op_ids) == list(range(25))
    for partition in partitions:
        assert set(ids(partition.input_ports)) <= ready
        ready.update(ids(partition.output_ports))


def test_work_on_constants_joins_its_reader():
    graph = Graph()
    weights = graph.op("Exp", graph.constant(np.ones((2, 2), np.float32)))
    graph.op("MatMul", graph.op("Wildcard", graph.input("x", (2, 2))), weights)
    graph.finalize()
    assert [[op.kind for op in each.ops] for each in graph.get_partitions()] == [["Wildcard"], ["Exp", "MatMul"]]


@pytest.mark.parametrize("rows", [1, 5])
def test_ports_match_by_id_and_shapes_are_inferred(any_engine, product, rows):
    a, b = random_array((rows, 3)), random_array((3, 4), seed=1)
    compiled = product.compile([f32(1, b.shape), f32(0, a.shape)], [f32(3, None, "any")], any_engine)
    assert compiled.query_logical_tensor(3).dims == (rows, 4) and compiled.query_logical_tensor(2) is None
    (result,) = execute(compiled, Tensor(f32(1, b.shape), any_engine, b), Tensor(f32(0, a.shape), any_engine, a))
    assert_close(result, np.maximum(a @ b, 0))


def test_strided_ports_and_offsets(any_engine):
    a = random_array((3, 2)).T
    source, target = f32(0, (2, 3), strides=(1, 2)), f32(1, (2, 3), strides=(5, 1))
    compiled = Partition(Op(0, "Abs", [source], [target])).compile([source], [target], any_engine)
    canvas = dnnl.asmemory(np.full((3, 5), -1, np.float32), any_engine)
    output = Tensor(target, any_engine, canvas.view((2, 3), (1, 1)))
    compiled.execute(dnnl.Stream(any_engine), [Tensor(source, any_engine, a)], [output]).wait()
    assert_close(canvas.numpy(), np.pad(np.abs(a), ((1, 0), (1, 1)), constant_values=-1), exact=True)


def test_one_partition_reads_the_layout_that_another_chose(any_engine):
    twin = Twin()
    x = twin.input((1, 8, 5, 5))
    y = twin.op("MaxPool", twin.conv(x), kernel=2, data_format="NCX")
    twin.graph.finalize()
    arrays = {x.id: twin.feeds["x0"], **twin.graph.constants}
    tensors = {port.id: Tensor(port, any_engine, arrays[port.id]) for port in twin.graph.ops[0].inputs}
    with dnnl.Stream(any_engine) as stream:
        for partition in twin.graph.get_partitions("debug"):
            inputs = [tensors[port.id] for port in partition.input_ports]
            asked = [port.replace(layout_type="any") for port in partition.output_ports]
            compiled = partition.compile([each.logical_tensor for each in inputs], asked, any_engine)
            tensors[asked[0].id] = output = Tensor(compiled.query_logical_tensor(asked[0].id), any_engine)
            compiled.execute(stream, inputs, [output])
    assert_close(tensors[y.id].numpy(), twin.value(y))


def test_a_blocked_layout_is_opaque_and_belongs_to_its_backend(any_engine):
    blocked, x = dnnl.MemoryDesc((1, 5, 3), "f32", "aBc4b"), random_array((1, 5, 3))
    partition = Partition(Op(0, "Abs", [f32(0)], [f32(1)]))
    source = LogicalTensor.from_desc(0, blocked, "primitives")
    compiled = partition.compile([source], [f32(1, None, "any")], any_engine)
    assert (compiled.outputs[0].layout_type, compiled.outputs[0].layout_id) == ("opaque", source.layout_id)
    assert_close(*execute(compiled, Tensor(source, any_engine, dnnl.asmemory(x).to(blocked))), np.abs(x))
    with pytest.raises(dnnl.InvalidArguments, match="opaque layout of 'other'"):
        partition.compile([LogicalTensor.from_desc(0, blocked, "other")], [f32(1)])


def test_constants_are_prepared_again_for_other_tensors(any_engine):
    """The second variance cannot be folded, so the very steps differ."""
    twin = Twin()
    x = twin.input(values=[[[1, -2], [3, 1]]])
    twin.norm(
        twin.op("Convolution", x, twin.constant(values=[[[2], [-1]]]), **OIX), gamma=[1], beta=[0], mean=[0], epsilon=0
    )
    twin.graph.finalize()
    (partition,) = twin.graph.get_partitions()
    compiled = partition.compile(partition.input_ports, partition.output_ports, any_engine)
    arrays = {x.id: twin.feeds["x0"], **twin.graph.constants}
    *others, _ = (Tensor(port, any_engine, arrays[port.id]) for port in partition.input_ports)
    for variance, want in [(4, [-0.5, -2.5]), (0, [-np.inf, -np.inf]), (1, [-1, -5])]:
        (result,) = execute(compiled, *others, Tensor(partition.input_ports[-1], any_engine, np.float32([variance])))
        assert_close(result, [[want]])


def test_the_same_tensors_run_again_with_new_values(any_engine, product):
    ports = [f32(0, (1, 2)), f32(1, (2, 1), "strided", "constant")]
    compiled = product.compile(ports, [f32(3)], any_engine)
    x, weights = Tensor(ports[0], any_engine), Tensor(ports[1], any_engine, np.float32([[1], [10]]))
    y, stream = Tensor(compiled.outputs[0], any_engine), dnnl.Stream(any_engine)
    for value in (1, 2, 3):
        x.memory.write([[value, value]])
        compiled.execute(stream, [x, weights], [y])
        assert y.numpy().item() == 11 * value


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([f32(0, (2, 3))], [f32(3)], r"inputs lack the ids \[1\]"),
        ([f32(0, (2, 3)), f32(1, (3, 4))], [f32(2)], "is no output"),
        ([f32(0, (2, 3)), f32(1)], [f32(3)], "needs a dtype, a rank"),
        ([f32(0, (2, 3)), f32(1, (3, 4), "any")], [f32(3)], "strided or opaque"),
        ([f32(0, (2, 3)), LogicalTensor(1, "f16", (3, 4))], [f32(3)], "is f32 in the graph"),
        ([f32(0, (2, 3)), f32(1, (4, 4))], [f32(3)], "3 columns"),
        ([f32(0, (2, 3)), f32(1, (3, 4))], [f32(3, (2, 5))], r"the inputs give tensor 3 \(2x4"),
    ],
)
def test_compile_refuses(product, inputs, outputs, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        product.compile(inputs, outputs)


def test_execute_refuses(product):
    a, b, c = (f32(id, (2, 2)) for id in (0, 1, 3))
    compiled, stream = product.compile([a, b], [c]), dnnl.Stream()
    x, y, z, readonly = Tensor(a), Tensor(b), Tensor(c), np.frombuffer(bytes(16), np.float32).reshape(2, 2)
    for inputs, outputs, message in [
        ([x], [z], r"one for each of the ids \[0, 1\]"),
        ([y, x], [z], "stands where"),
        ([x, Tensor(f32(1, (2, 3)))], [z], "is 2x3 f32"),
        ([x, y], [Tensor(c, "cpu", y.memory)], "overlaps tensor 1"),
        ([x, y], [Tensor(c, "cpu", readonly)], "read-only"),
    ]:
        with pytest.raises(dnnl.InvalidArguments, match=message):
            compiled.execute(stream, inputs, outputs)


def test_a_clone_infers_and_compiles_on_its_own(product):
    clone = product.clone()
    assert (clone.id != product.id, clone.op_ids, clone.kind, clone.fpmath) == (True, (0, 1), "matmul", "strict")
    assert clone.infer_shapes([f32(1, (3, 4)), f32(0, (None, 3))])[0].pattern == (None, 4)
    assert clone.compile([f32(0, (2, 3)), f32(1, (3, 4))], [f32(3)]).query_logical_tensor(2) is None


def test_an_input_that_is_read_last_by_an_elementwise_step_may_hold_the_output(any_engine):
    (partition,) = partitions_of(("Subtract", [0, 1], [3]))
    compiled = partition.compile([f32(0, (1, 2)), f32(1, (1, 1))], [f32(3)], any_engine)
    assert compiled.inplace_ports == ((0, 3),)
    x, w = (Tensor(p, any_engine, np.float32(v)) for p, v in zip(compiled.inputs, ([[1, 2]], [[13]]), strict=True))
    compiled.execute(dnnl.Stream(any_engine), [x, w], [Tensor(compiled.outputs[0], any_engine, x.memory)]).wait()
    assert x.numpy().tolist() == [[-12, -11]]


def test_an_input_that_a_product_reads_cannot_hold_the_output(any_engine):
    (partition,) = partitions_of(("MatMul", [0, 1], [2]), ("Subtract", [0, 2], [3]))
    assert partition.compile([f32(0, (1, 2)), f32(1, (2, 2))], [f32(3)], any_engine).inplace_ports == ()


def test_an_execution_waits_for_the_event_of_another(any_engine, product):
    compiled = product.compile([f32(0, (2, 2)), f32(1, (2, 2))], [f32(3)], any_engine)
    x, twos = (Tensor(port, any_engine, np.full((2, 2), 2, np.float32)) for port in compiled.inputs)
    y, z = (Tensor(compiled.outputs[0], any_engine) for _ in range(2))
    first = compiled.execute(dnnl.Stream(any_engine), [x, twos], [y])
    again = Tensor(compiled.inputs[0], any_engine, y.memory)
    compiled.execute(dnnl.Stream(any_engine), [again, twos], [z], wait_for=[first]).wait()
    assert z.numpy().tolist() == [[32, 32]] * 2


def test_a_constant_number_is_read_anew_from_another_tensor():
    (partition,) = partitions_of(("Multiply", [0, 1], [2]), ("Sigmoid", [2], [3]), ("Multiply", [0, 3], [4]))
    compiled = partition.compile([f32(0, (2,)), f32(1, (), property_type="constant")], [f32(4)])
    x = np.float32([1, -2])
    for alpha in (1.5, 0.0, -3.0):
        (y,) = execute(compiled, Tensor(compiled.inputs[0], "cpu", x), Tensor(compiled.inputs[1], "cpu", alpha))
        assert_close(y, x / (1 + np.exp(-alpha * x)))


def test_a_compiled_partition_tells_its_steps_and_is_timed_only_within_a_profile():
    src, dst = LogicalTensor(0, "f32", (4,)), LogicalTensor(1, "f32", (4,))
    compiled = dnnl.graph.Partition(Op(2, "ReLU", [src], [dst])).compile([src], [dst])
    arguments = dnnl.Stream("cpu"), [Tensor(src, "cpu")], [Tensor(dst, "cpu")]
    assert compiled.steps == ()
    compiled.execute(*arguments).wait()
    with dnnl.graph.Profile() as profile:
        compiled.execute(*arguments).wait()
    compiled.execute(*arguments).wait()
    assert [span.step.work for span in profile.spans] == [step.work for step in compiled.steps] == ["ReLU"]
