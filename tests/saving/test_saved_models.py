"""`save` and `load`: the same results from one file, here and wherever it must compile again."""

import pickle

import numpy as np
import pytest
from onnx_import.models import floats, node_model, parse
from support import assert_close
from support.processes import run

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.dispatch import installation

TABLE, W = floats(50, 40), floats(40, 40)
IDS = np.array([3, 49, 0, 7])


def embedding(engine="cpu", rows="n", **options):
    text = f"(int64[{rows}] ids) => (float[{rows}, 40] y) {{ e = Gather(table, ids) p = MatMul(e, w) y = Relu(p) }}"
    return dnnl.onnx.compile(parse(text, table=TABLE, w=W), engine, **options)


def assert_embeds(model, ids=IDS):
    assert_close(model({"ids": ids})["y"], np.maximum(TABLE[ids].astype(float) @ W, 0))


def reloaded(model, folder, **options):
    model.save(folder / "model.dnnl")
    return dnnl.load(folder / "model.dnnl", **options)


@pytest.mark.parametrize("rows", ["n", 4])
def test_a_loaded_model_gives_the_same_bits_without_compiling(any_engine, tmp_path, rows):
    model = embedding(any_engine, rows)
    loaded = reloaded(model, tmp_path)
    assert np.array_equal(loaded({"ids": IDS})["y"], model({"ids": IDS})["y"])
    assert loaded.is_restored == (any_engine.kind in ("cpu", "ocl")) and not model.is_restored
    assert (loaded.engine, loaded.inputs, loaded.outputs) == (model.engine, model.inputs, model.outputs)
    assert (loaded.listing(), loaded.scratchpad_size) == (model.listing(), model.scratchpad_size)


def test_a_loaded_model_takes_new_sizes_checks_indices_and_binds(any_engine, tmp_path):
    loaded = reloaded(embedding(any_engine), tmp_path)
    assert_embeds(loaded, np.arange(33))
    with pytest.raises(dnnl.InvalidArguments, match="outside its axis"):
        loaded({"ids": IDS + 1})
    y = dnnl.Memory(dnnl.MemoryDesc((4, 40)), any_engine)
    dnnl.Stream(any_engine).submit(loaded.bind({"ids": dnnl.asmemory(IDS.copy(), any_engine)}, {"y": y})).wait()
    assert np.array_equal(y.numpy(), loaded({"ids": IDS})["y"])


def test_steps_and_profiles_compile_a_loaded_model_again(tmp_path):
    model = embedding()
    assert reloaded(model, tmp_path).explain() == model.explain()
    loaded = reloaded(model, tmp_path)
    assert_embeds(loaded)
    with dnnl.graph.Profile() as profile:
        assert_embeds(loaded)
    assert [span.step.name for span in profile.spans] == [step.name for step in model.steps]


def test_a_loaded_model_outlives_its_file_and_can_be_saved_and_pickled(tmp_path):
    loaded = reloaded(reloaded(embedding(), tmp_path), tmp_path)
    (tmp_path / "model.dnnl").unlink()
    assert loaded.is_restored
    assert_embeds(loaded)
    assert_embeds(pickle.loads(pickle.dumps(loaded)))


def test_loading_imports_neither_onnx_nor_the_compiler(tmp_path):
    embedding().save(tmp_path / "model.dnnl")
    script = f"""
        dnnl.load({str(tmp_path / "model.dnnl")!r})({{"ids": np.arange(50).repeat(99)}})
        slow = ("onnx", "dnnl_reference", "dnnl_ocl", "dnnl_cpu_numba.kernels", "importlib.metadata")
        slow += tuple(f"dnnl_runtime.{{name}}" for name in ("problems", "compose", "graph.lowering"))
        print([name for name in slow if name in sys.modules])
    """
    assert run(script) == "[]\n"


@pytest.mark.parametrize("change", ["release", "threads", "isa", "order"])
def test_it_compiles_again_where_its_programs_do_not_suit(tmp_path, monkeypatch, change, request):
    embedding().save(tmp_path / "model.dnnl")
    if change == "release":
        monkeypatch.setattr(installation, "source_digest", lambda package: "another")
    elif change == "threads":
        if dnnl.get_num_threads() == 1:
            pytest.skip("there is one core")
        request.addfinalizer(lambda: dnnl.set_num_threads(None))
        dnnl.set_num_threads(1)
    elif change == "isa":
        from dnnl_cpu_numba.runtime import scheduler

        other = scheduler.current_machine()
        monkeypatch.setattr(scheduler, "current_machine", lambda: other._replace(isa=other.isa.extended("more")))
    else:
        monkeypatch.setenv("DNNL_IMPL_ORDER", "reference:*")
    loaded = dnnl.load(tmp_path / "model.dnnl")
    assert not loaded.is_restored
    assert_embeds(loaded)


def test_it_compiles_for_another_engine_with_its_options(any_engine, tmp_path):
    model = embedding(precision="bf16")
    loaded = reloaded(model, tmp_path, engine=any_engine)
    assert loaded.engine is any_engine
    assert "bf16" in loaded.explain()
    np.testing.assert_allclose(loaded({"ids": IDS})["y"], model({"ids": IDS})["y"], atol=0.2)


def test_kernels_that_cannot_be_stored_are_compiled_at_loading_in_the_saved_order(tmp_path):
    with dnnl.implementations(order=["reference:*"]):
        model = embedding()
    loaded = reloaded(model, tmp_path)
    assert not loaded.is_restored and all(step.impl.startswith("reference") for step in loaded.steps)
    assert_embeds(loaded)


def test_compiling_again_needs_no_onnx_package(tmp_path):
    text = """(float[2, 4] x, int64[2] labels, bool flag) => (float y) {
        z = own.Twice(x)
        c = Cast<to = 1>(z)
        chosen = If(flag) <then_branch = a () => (float[2, 4] t) { t = Neg(c) },
                           else_branch = b () => (float[2, 4] e) { k = Constant<value = float {2}>() e = Mul(c, k) }>
        y = NegativeLogLikelihoodLoss(chosen, labels)
    }
    <domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }"""
    model = dnnl.onnx.compile(parse(text))
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    assert model({"x": x, "labels": np.array([1, 3]), "flag": np.array(True)})["y"] == 8
    model.save(tmp_path / "model.dnnl")
    script = f"""
        sys.modules["onnx"] = None
        with dnnl.implementations(order=["reference:*"]):
            model = dnnl.load({str(tmp_path / "model.dnnl")!r})
        x = np.arange(8, dtype=np.float32).reshape(2, 4)
        for flag in (True, False):
            print(model({{"x": x, "labels": np.array([1, 3]), "flag": np.array(flag)}})["y"], model.is_restored)
    """
    assert run(script) == "8.0 False\n-16.0 False\n"


def test_each_value_that_shapes_the_graph_keeps_its_program(tmp_path):
    proto, _ = node_model("Reshape", floats(6), np.array([2, 3]))
    model, x = dnnl.onnx.compile(proto), floats(6)
    for dims in ([2, 3], [3, 2]):
        model({"input0": x, "input1": np.array(dims)})
    loaded = reloaded(model, tmp_path)
    for dims, is_saved in (([2, 3], True), ([3, 2], True), ([6, 1], False)):
        assert np.array_equal(loaded({"input0": x, "input1": np.array(dims)})["y"], x.reshape(dims))
        assert loaded.is_restored == is_saved


@pytest.mark.parametrize("rows", [None, 3])
def test_a_graph_is_saved_with_its_constants(any_engine, tmp_path, rows):
    graph, x, bias = dnnl.graph.Graph(), floats(3, 40), np.broadcast_to(floats(1, 1), (1, 40))
    source = graph.input("x", (rows, 40))
    graph.output("y", graph.op("Add", graph.op("MatMul", source, graph.constant(W.T)), graph.constant(bias)))
    graph.output("same", source)
    model = dnnl.graph.compile(graph)
    loaded = reloaded(model, tmp_path, engine=any_engine)
    assert loaded.is_restored == any_engine.is_host
    for _ in range(2):
        assert_close(loaded({"x": x})["y"], x.astype(float) @ W.T + bias)
        assert np.array_equal(loaded({"x": x})["same"], x)
        assert loaded.steps  # It compiles from the file's ops.


def test_a_failed_save_leaves_the_old_file(tmp_path):
    graph, weights = dnnl.graph.Graph(), W.copy()
    graph.output("y", graph.op("MatMul", graph.input("x", (3, 40)), graph.constant(weights)))
    model = dnnl.graph.compile(graph)
    model.save(tmp_path / "model.dnnl")
    before = (tmp_path / "model.dnnl").read_bytes()
    weights += 1
    with pytest.raises(dnnl.InvalidArguments, match="cannot save the graph: the array of constant 1 has changed"):
        model.save(tmp_path / "model.dnnl")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    with pytest.raises(dnnl.Error, match="cannot write"):
        embedding().save(tmp_path / "missing" / "model.dnnl")


def test_any_damage_is_an_error(tmp_path):
    path = tmp_path / "model.dnnl"
    embedding().save(path)
    whole = path.read_bytes()
    for at in [*range(80), *range(80, len(whole), 211), *range(len(whole) - 60, len(whole))]:
        flipped = whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :]
        for damaged in (flipped, whole[:at], whole[:at] + whole[at + 1 :], whole[: at + 1] + whole[at:]):
            path.unlink()
            path.write_bytes(damaged)
            with pytest.raises(dnnl.InvalidArguments, match=r"model.dnnl: .*(damaged|cut short|not a saved model)"):
                dnnl.load(path)


def test_what_is_no_saved_model_is_named(tmp_path):
    embedding().save(path := tmp_path / "model.dnnl")
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + b"\2" + whole[9:])
    (tmp_path / "model.onnx").write_bytes(node_model("Relu", floats(2))[0].SerializeToString())
    for given, complaint in (
        (path, "it has format 2, and this release reads format 1; upgrade"),
        (tmp_path / "model.onnx", "it is not a saved model"),
        (tmp_path / "missing", "there is no such file"),
        (tmp_path, "it is not a file"),
        (whole, "expected the path of a saved model, got a bytes"),
    ):
        with pytest.raises(dnnl.InvalidArguments, match=complaint):
            dnnl.load(given)


def test_compile_does_not_open_a_saved_model(tmp_path):
    embedding().save(tmp_path / "model.onnx")
    with pytest.raises(dnnl.InvalidArguments, match="not an ONNX model"):
        dnnl.onnx.compile(tmp_path / "model.onnx")
