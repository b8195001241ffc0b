"""Language models and streaming models, with a state and with their caches as arrays."""

import numpy as np
import onnxruntime
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse
from onnx_import.test_microsoft_ops import model_of
from support import assert_close

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks.decoding.llama import LlamaShape, write_llama

s32 = np.int32
ANGLES = np.outer(np.arange(40), [1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0]).astype(np.float32)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)


def grouped(lasts, new, past, total, *further, packed=True, depth=16, **attrs):
    batch = len(lasts)
    projections = [floats(batch, new, 8 * depth), None, None]
    if not packed:
        projections = [each.copy() for each in np.split(projections[0], [4 * depth, 6 * depth], 2)]
    caches = [floats(batch, 2, past, depth), floats(batch, 2, past, depth + 1)[..., 1:].copy()]
    arrays = *projections, *caches, s32(lasts), s32(total), COS, SIN, *further
    attrs = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, **attrs}
    return model_of("GroupQueryAttention", *arrays, outputs=("y", "keys", "values"), **attrs)


GROUPED = {
    "first prompt": grouped([4, 4], 5, 0, 5),
    "padded prompt": grouped([4, 1], 5, 0, 5, packed=False),
    "padded token": grouped([6, 2], 1, 6, 7, rotary_interleaved=1, scale=0.4),
    "later prompt": grouped([8], 3, 6, 9, depth=32),
    "cache with room": grouped([3, 5], 1, 20, 6, packed=False),
    "window": grouped([8], 3, 6, 9, local_window_size=4),
    "window of a token": grouped([6, 2], 1, 6, 7, local_window_size=4, do_rotary=0),
    "soft cap": grouped([8], 3, 6, 9, local_window_size=4, softcap=1.5),
    "both ways": grouped([4, 2], 5, 0, 5, causal=0),
    "positions": grouped([6, 2], 1, 6, 7, np.int64([[9], [30]])),
    "positions of a prompt": grouped([2], 3, 0, 3, np.int64([[9, 10, 11]])),
    "bias": grouped([8], 3, 6, 9, None, floats(1, 4, 3, 9)),
    "counts": grouped([7, 3], 3, 6, 9, *[None] * 7, s32([2, 3])),
}


@pytest.mark.parametrize("name", GROUPED)
def test_group_query_attention(name):
    """Rows past the end of a sequence are unspecified."""
    model, inputs = GROUPED[name]
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    got = list(dnnl_runtime.onnx.compile(model, fallback=False)(inputs).values())
    assert [each.shape for each in got] == [each.shape for each in want]
    for image, length in enumerate(inputs["input5"] + 1):
        count = inputs["input16"][image] if "input16" in inputs else length
        assert_close(got[0][image, :count], want[0][image, :count])
        for own, theirs in zip(got[1:], want[1:], strict=True):
            assert_close(own[image, :, :length], theirs[image, :, :length])


def test_queries_and_keys_are_normalized_before_they_rotate():
    gammas = floats(16), floats(17)[1:]
    model, inputs = grouped([8], 3, 6, 9, *[None] * 5, *gammas)
    got = dnnl_runtime.onnx.compile(model)(inputs)["y"]
    model, inputs = grouped([8], 3, 6, 9)
    heads = inputs["input0"].reshape(1, 3, 8, 16)
    for part, gamma in zip((heads[:, :, :4], heads[:, :, 4:6]), gammas, strict=True):
        part *= gamma / np.sqrt((part**2).mean(-1, keepdims=True) + 1e-6)
    assert_close(got, onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0])


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (grouped([9], 1, 6, 10), dnnl.InvalidArguments, "seqlens_k does not fit"),
        (grouped([-1], 1, 6, 7), dnnl.InvalidArguments, "seqlens_k does not fit"),
        (grouped([40], 1, 40, 41), dnnl.InvalidArguments, "longer than the 40 positions"),
        (grouped([6], 1, 6, 7, smooth_softmax=1), dnnl.Unimplemented, "smooth softmax"),
    ],
)
def test_what_group_query_attention_refuses(case, error, message):
    with pytest.raises(error, match=message):
        dnnl_runtime.onnx.compile(case[0])(case[1])


@pytest.mark.parametrize(
    ("x", "places", "attrs"),
    [
        (floats(2, 3, 48), np.int64([[0, 5, 2], [7, 8, 9]]), {}),
        (floats(2, 4, 3, 16), np.int64([6]), {"interleaved": 1}),
        (floats(1, 3, 48), np.int64([[3, 4, 5]]), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(x, places, attrs):
    assert_as_onnxruntime(*model_of("RotaryEmbedding", x, places, COS, SIN, **attrs))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"), LlamaShape(2, 64, 96, 4, 2, 50), is_4_bit=False)


class Peer:
    def __init__(self, path, batch=1):
        self.session = onnxruntime.InferenceSession(path)
        self.past = {each.name: np.zeros((batch, 2, 0, 16), np.float32) for each in self.session.get_inputs()[2:]}

    def __call__(self, inputs):
        logits, *present = self.session.run(None, inputs | self.past)
        self.past = dict(zip(self.past, present, strict=True))
        return logits


def step(ids, lengths):
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return {"input_ids": np.int64(ids), "attention_mask": mask.astype(np.int64)}


def test_a_padded_batch_decodes_in_place(any_engine, llama, traces):
    model, peer = dnnl_runtime.onnx.compile(llama, any_engine, fallback=False), Peer(llama, 2)
    state, inputs = model.new_state(), step([[3, 4, 5], [6, 0, 0]], [3, 1])
    assert_close(model(inputs, state=state)["logits"][:, 0], peer(inputs)[:, 0], atol=1e-4)
    for count in range(1, 300 if any_engine.is_host else 4):
        inputs = step([[count % 50], [7]], [3 + count, 1 + count])
        assert_close(model(inputs, state=state)["logits"], peer(inputs), atol=1e-4)
        compilations = len(traces) if count == 1 else compilations  # noqa: F821
    assert len(traces) == compilations
    kinds = [op.kind for each in model.steps for op in each.ops]
    assert kinds.count("Overwrite") == 4 and not {"Pad", "Scatter"} & set(kinds)


def test_caches_as_arrays(llama):
    model, peer = dnnl_runtime.onnx.compile(llama), Peer(llama)
    for inputs in (step([[3, 4, 5]], [3]), step([[6]], [4]), step([[7, 8]], [6])):
        outputs = model(inputs | peer.past)
        for got, want in zip(outputs.values(), [peer(inputs), *peer.past.values()], strict=True):
            assert_close(got, want, atol=1e-4)


def test_a_call_that_fails_leaves_the_state_alone(llama):
    model = dnnl_runtime.onnx.compile(llama)
    state = model.new_state()
    with pytest.raises(dnnl.InvalidArguments, match="outside its axis"):
        model(step([[3, 50], [1, 1]], [2, 2]), state=state)
    model(step([[3, 4, 5]], [3]), state=state)
    before = {name: state[name] for name in state}
    # The second would write over a token of the past.
    for inputs in (step([[50]], [4]), step([[50]], [2]), step([[1]], [9]), step([[1], [2]], [4, 4])):
        with pytest.raises(dnnl.InvalidArguments):
            model(inputs, state=state)
        np.testing.assert_equal({name: state[name] for name in state}, before)
    with pytest.raises(dnnl.InvalidArguments, match="the state gives the input"):
        model(step([[1]], [4]) | before, state=state)


def test_trimmed_tokens_leave_no_trace(llama):
    model, peer = dnnl_runtime.onnx.compile(llama), Peer(llama, 2)
    state, prompt = model.new_state(), step([[3, 4], [5, 6]], [2, 2])
    model(prompt, state=state), peer(prompt)
    model(step([[7], [8]], [3, 3]), state=state)
    state.trim(2)
    inputs = step([[9], [9]], [3, 2])
    assert_close(model(inputs, state=state)["logits"], peer(inputs), atol=1e-4)
    for name in state:
        assert_close(state[name], peer.past[name], atol=1e-4)


def test_a_saved_model_has_the_programs_for_a_state(llama, tmp_path, traces):
    def decoded(model):
        state = model.new_state()
        return [model(each, state=state)["logits"] for each in (step([[3, 4]], [2]), step([[5]], [3]))]

    want = decoded(model := dnnl_runtime.onnx.compile(llama))
    model.save(tmp_path / "llama.dnnl")
    traces.clear()
    np.testing.assert_equal(decoded(dnnl.load(tmp_path / "llama.dnnl")), want)
    assert not traces


def decoded_like_arrays(model, calls, initial, pairs=None):
    """The compiled model and its state, after calls that must give what ONNX Runtime gives with arrays."""
    session, compiled = onnxruntime.InferenceSession(model.SerializeToString()), dnnl_runtime.onnx.compile(model)
    state, pairs = compiled.new_state(pairs), pairs or {name.replace("past", "present"): name for name in initial}
    for inputs in calls:
        want = dict(zip(compiled.output_names, session.run(None, inputs | initial), strict=True))
        initial = {name: want[output] if want[output].size else initial[name] for output, name in pairs.items()}
        assert_close(compiled(inputs, state=state)["y"], want["y"])
        for name in state:
            assert_close(state[name], initial[name])
    return compiled, state


CACHES = "float[b, 2, p, 8] past_key, float[b, 2, p, 8] past_value"
RESULTS = "(y, float[b, 2, t, 8] present_key, float[b, 2, t, 8] present_value)"
ATTENTIONS = {
    "the standard's": "y, present_key, present_value = Attention <is_causal = 1> (q, k, k, , past_key, past_value)",
    "small ops": """
        present_key = Concat <axis = 2> (past_key, k)
        v = Neg(k)
        present_value = Concat <axis = -2> (past_value, v)
        keys = Unsqueeze(present_key, two)
        values = Unsqueeze(present_value, two)
        spread_keys = Expand(keys, spread)
        spread_values = Expand(values, spread)
        all_keys = Reshape(spread_keys, heads)
        all_values = Reshape(spread_values, heads)
        columns = Transpose <perm = [0, 1, 3, 2]> (all_keys)
        scores = MatMul(q, columns)
        shares = Softmax(scores)
        y = MatMul(shares, all_values)
    """,
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_other_attentions_over_a_past_write_in_place(name):
    text = f"(float[b, 4, n, 8] q, float[b, 2, n, 8] k, {CACHES}) => {RESULTS} {{ {ATTENTIONS[name]} }}"
    model = parse(text, 23, two=[2], spread=[1, 1, 2, 1, 1], heads=[0, 4, -1, 8])
    calls = [{"q": floats(2, 4, count, 8), "k": floats(2, 2, count, 8) * seed} for seed, count in enumerate((3, 1, 1))]
    compiled, _ = decoded_like_arrays(model, calls, dict.fromkeys(["past_key", "past_value"], floats(2, 2, 0, 8)))
    assert [each.kind for each in compiled.steps].count("scatter") == 2
    (attention,) = (each for each in compiled.steps if each.kind == "attention")
    assert attention.impl == "cpu_numba:token_attention" and attention.pd.arguments["key"].dims[1] == 2


def test_a_cache_of_fixed_size_is_written_in_place():
    text = """(float[1, 2, 1, 8] k, int64[1] place, float[1, 2, 6, 8] past) => (y, float[1, 2, 6, 8] present) {
        present = TensorScatter(past, k, place)
        length = Add(place, one)
        y = Attention <is_causal = 1> (k, present, present, , , , length)
    }"""
    calls = [{"k": floats(1, 2, 1, 8) + place, "place": np.int64([place])} for place in (0, 1, 2, 1)]
    compiled, state = decoded_like_arrays(parse(text, 24, one=[1]), calls, {"past": np.zeros((1, 2, 6, 8), np.float32)})
    assert "Overwrite" in compiled.explain()
    with pytest.raises(dnnl.InvalidArguments, match="nothing to trim"):
        state.trim(1)


def test_a_streaming_model_starts_from_zeros_with_the_batch_of_its_input():
    text = """(float[?, ?] x, float[2, ?, 3] state) => (y, float[?, ?, ?] stateN) {
        mean = ReduceMean(x, one)
        stateN = Add(state, mean)
        y = ReduceSum(stateN, one)
    }"""
    calls, zeros = [{"x": floats(4, count)} for count in (5, 6, 5)], np.zeros((2, 4, 3), np.float32)
    _, state = decoded_like_arrays(parse(text, one=[1]), calls, {"state": zeros}, {"stateN": "state"})
    before = state["state"]
    state.reorder([3, 0])
    np.testing.assert_array_equal(state["state"], before[:, [3, 0]])


def test_a_merged_decoder_keeps_the_keys_of_the_encoder():
    text = """(float[b, n] x, bool[1] is_later, float[b, p] past_own, float[b, e] past_cross)
        => (y, float[b, t] present_own, float[b, e] present_cross) {
        y, present_own, present_cross = If(is_later) <
            then_branch = later () => (a, own, cross) {
                own = Concat <axis = 1> (past_own, x)
                cross = Constant <value = float[0, 1] {}> ()
                a = Concat <axis = 1> (own, past_cross)
            },
            else_branch = first () => (a2, own2, cross2) { own2 = Identity(x)  cross2 = Neg(x)  a2 = Abs(x) }
        >
    }"""
    calls = [{"x": floats(2, count), "is_later": np.array([count < 3])} for count in (3, 1, 2)]
    _, state = decoded_like_arrays(parse(text), calls, dict.fromkeys(["past_own", "past_cross"], floats(2, 0)))
    state.trim(2)
    assert [state[name].shape for name in state] == [(2, 2), (2, 3)]


def test_a_model_of_several_stages_takes_a_state(any_engine):
    text = """(float[b, n] x, float[b, p] past) => (y, float[b, t] present) {
        present = Concat <axis = 1> (past, x)
        y = NonZero(present)
    }"""
    model = dnnl_runtime.onnx.compile(parse(text), any_engine)
    state, x = model.new_state(), np.float32([[0, 1], [2, 0]])
    for _ in range(2):
        model({"x": x}, state=state)
    state.trim(3)
    state.reorder([1, 0])
    want = np.hstack([np.hstack([x, x])[::-1, :3], x])
    np.testing.assert_array_equal(model({"x": x}, state=state)["y"], np.nonzero(want))
    np.testing.assert_array_equal(state["past"], want)


def test_a_cache_starts_empty_though_its_length_is_named_like_that_of_the_input():
    text = """(float[b, n] x, float[b, n] past) => (y, float[b, n] present) {
        present = Concat <axis = 1> (past, x)
        y = Neg(present)
    }"""
    model = dnnl_runtime.onnx.compile(parse(text))
    state = model.new_state()
    assert [model({"x": floats(2, count)}, state=state)["y"].shape for count in (3, 1)] == [(2, 3), (2, 4)]


def test_a_precision_does_not_convert_the_cache_for_each_token(llama):
    model, peer = dnnl_runtime.onnx.compile(llama, precision="bf16"), Peer(llama)
    state = model.new_state()
    for inputs in (step([[3, 4, 5]], [3]), step([[6]], [4])):
        assert_close(model(inputs, state=state)["logits"], peer(inputs), atol=0.1)
    assert not [each for each in model.steps if each.kind == "reorder" and "total_sequence" in each.details]
