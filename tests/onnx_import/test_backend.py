"""The standard backend class, with a slice of ONNX's own cases. `backend_suite.py` runs them all."""

import numpy as np
import onnx
import pytest
from onnx_import import backend_suite
from onnx_import.models import parse

import dnnl_runtime as dnnl
from dnnl_runtime.onnx import Backend

PASSING = """
    acos argmax_keepdims_random_select_last_index asinh attention_3d_gqa attention_4d_causal_fp16
    attention_4d_causal_with_past_and_present averagepool_2d_ceil averagepool_2d_dilations
    batchnorm_example_training_mode cast_FLOAT_to_FLOAT8E4M3FN clip_min_greater_than_max constant_pad_negative_pads
    convinteger_with_padding convtranspose_output_shape cumsum_1d_reverse_exclusive depthtospace_crd_mode_example
    dequantizelinear_blocked dynamicquantizelinear dynamicquantizelinear_zero_input einsum_batch_diagonal
    gather_elements_negative_indices gathernd_example_int32_batch_dim1 gemm_all_attributes group_normalization_example
    hardmax_axis_1 if layer_normalization_3d_axis1_epsilon logsoftmax_small_log_probability_float32_axis_1_expanded
    lppool_2d_pads maxpool_2d_ceil_output_size_reduce_by_one mod_mixed_sign_int64 onehot_negative_indices qlinearconv
    range_float_type_positive_delta_expanded reduce_log_sum_exp_keepdims_random reduce_max_empty_set
    resize_downsample_scales_cubic_antialias reversesequence_time rotary_embedding scan9_sum sce_mean_weight_ii
    scatternd_add slice_neg_steps split_2d_uneven_split_opset18 tensorscatter_circular tile top_k_same_values triu_neg
    add_uint16 dft_inverse identity_sequence linear_attention_gated loop13_seq loop16_seq_none nonzero_example
    maxpool_with_argmax_2d_precomputed_pads sequence_map_add_2_sequences unique_sorted_with_axis_3d
"""
REFUSED = {
    "string_concat": "StringConcat, the type string",
    "cast_FLOAT_to_FLOAT8E4M3FNUZ": "the type float8e4m3fnuz",
    "scan_sum": "Scan of opset 8",
}


@pytest.mark.parametrize("name", PASSING.split())
def test_a_case_of_onnxs_passes(name):
    backend_suite.run(backend_suite.node_cases()[f"test_{name}"])


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_cause(name):
    with pytest.raises(dnnl.Unimplemented, match=REFUSED[name]):
        backend_suite.run(backend_suite.node_cases()[f"test_{name}"])


def test_inputs_and_outputs_go_by_position_or_name():
    prepared = Backend.prepare(parse("(float[2] a, float[2] b) => (float[2] less) { less = Sub(a, b) }"))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert prepared.run([a, b])[0].tolist() == prepared.run({"b": b, "a": a})["less"].tolist() == [4, 5]
    with pytest.raises(dnnl.InvalidArguments, match="got 1 inputs"):
        prepared.run([a])


def test_one_node_runs_on_any_engine(any_engine):
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert Backend.run_node(node, [np.float32([1, 5]), np.float32(3)], any_engine.kind).y.tolist() == [1, 3]


def test_what_is_supported():
    assert Backend.supports_device("CPU")
    assert not Backend.supports_device("abacus")
    assert Backend.is_compatible(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert not Backend.is_compatible(parse("(float[2, 2] x) => (float y) { y = ImageDecoder(x) }"))
