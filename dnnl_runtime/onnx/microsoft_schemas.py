"""The schemas of ONNX Runtime's contrib ops, which its optimiser and quantiser write and the onnx package lacks."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx import defs, helper

DOMAIN = "com.microsoft"

_Schema: Any = defs.OpSchema
_FLOATS, _BYTES = ("float", "float16", "bfloat16", "double"), ("int8", "uint8")
_TYPES = {
    **dict.fromkeys(["F", "G"], _FLOATS),
    **dict.fromkeys(["A", "B", "Y"], _BYTES),
    "Q": (*_BYTES, "int4", "uint4", "int32"),
    "I": ("int32",),
    "L": ("int64",),
    "J": ("int32", "int64"),
    "N": ("int4", "uint4", "uint8"),
    "U": ("uint8",),
    "Z": (*_FLOATS, "uint8"),
    "C": ("bool",),
    "ANY": (*_FLOATS, *_BYTES),
}
"""The type variables. Inputs of a node with the same letter must have the same type, except those of ANY."""
_INT, _FLOAT, _STRING = _Schema.AttrType.INT, _Schema.AttrType.FLOAT, _Schema.AttrType.STRING
_INTS, _FLOAT_LIST = _Schema.AttrType.INTS, _Schema.AttrType.FLOATS


class _Required(NamedTuple):
    type: Any


class _Signature(NamedTuple):
    inputs: str
    """The inputs, each written name:type. A trailing ? marks an optional one, and * a variadic one."""
    most_outputs: int = 1
    attributes: dict[str, Any] = {}  # noqa: RUF012
    """Maps each attribute to its default value, or to its type if it has no default."""


_WINDOW = {"auto_pad": "NOTSET", "pads": _INTS, "strides": _INTS}
_CONVOLUTION = {**_WINDOW, "dilations": _INTS, "group": 1, "kernel_shape": _INTS}
_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}
_HEADS = {"num_heads": _Required(_INT), "unidirectional": 0, "scale": 0.0, "mask_filter_value": -10000.0}
_PACKED_HEADS = {**_HEADS, "do_rotary": 0, "past_present_share_buffer": 0}
_NORM = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_QUANTIZED = "X:A X_scale:F X_zero_point:A? Y_scale:F Y_zero_point:A?"
_QUANTIZED_PAIR = "A:A A_scale:F A_zero_point:A? B:A B_scale:F B_zero_point:A? C_scale:F C_zero_point:A?"

_IN_THE_STANDARD_DOMAIN = {
    "LayerNormalization": _Signature("X:F Scale:F B:F?", 3, _NORM),  # For opsets before 17.
    "SimplifiedLayerNormalization": _Signature("X:F scale:G", 2, _NORM),
}
_SIGNATURES = {
    "Attention": _Signature(
        "input:F weights:F bias:F? mask_index:I? past:F? attention_bias:F? past_sequence_length:I?",
        2,
        {**_PACKED_HEADS, "qkv_hidden_sizes": _INTS, "rotary_embedding_dim": _INT},
    ),
    "BiasGelu": _Signature("A:F B:F"),
    "DequantizeLinear": _Signature("x:Q x_scale:F x_zero_point:Q?", 1, {"axis": 1}),
    "DynamicQuantizeLSTM": _Signature(
        "X:F W:B R:B B:F? sequence_lens:I? initial_h:F? initial_c:F? P:F? "
        "W_scale:F W_zero_point:B R_scale:F R_zero_point:B",
        3,
        {
            **dict.fromkeys(["activation_alpha", "activation_beta"], _FLOAT_LIST),
            "activations": _Schema.AttrType.STRINGS,
            "clip": _FLOAT,
            "direction": "forward",
            "hidden_size": _INT,
            "input_forget": 0,
        },
    ),
    "DynamicQuantizeMatMul": _Signature("A:F B:B b_scale:F b_zero_point:B? bias:F?"),
    "EmbedLayerNormalization": _Signature(
        "input_ids:I segment_ids:I? word_embedding:F position_embedding:F segment_embedding:F? gamma:F beta:F "
        "mask:I? position_ids:I?",
        3,
        {"epsilon": 1e-12, "mask_index_type": _INT},
    ),
    "FastGelu": _Signature("X:F bias:F?"),
    "FusedConv": _Signature(
        "X:F W:F B:F? Z:F?", 1, {**_CONVOLUTION, "activation": _STRING, "activation_params": _FLOAT_LIST}
    ),
    "FusedGemm": _Signature(
        "A:F B:F C:F?",
        1,
        {
            **_PRODUCT,
            "beta": 1.0,
            "activation": _STRING,
            **dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], _FLOAT),
        },
    ),
    "FusedMatMul": _Signature("A:F B:F", 1, {**_PRODUCT, "transBatchA": 0, "transBatchB": 0}),
    "GatherBlockQuantized": _Signature(
        "data:N indices:J scales:F zero_points:N?",
        1,
        {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
    ),
    "Gelu": _Signature("X:F"),
    "GroupQueryAttention": _Signature(
        "query:F key:F? value:F? past_key:ANY? past_value:ANY? seqlens_k:I total_sequence_length:I cos_cache:F? "
        "sin_cache:F? position_ids:L? attention_bias:F? head_sink:F? k_scale:G? v_scale:G? q_norm_weight:F? "
        "k_norm_weight:F? query_seqlens:I?",
        4,
        {
            **dict.fromkeys(["num_heads", "kv_num_heads"], _Required(_INT)),
            **dict.fromkeys(["do_rotary", "rotary_interleaved", "smooth_softmax", "sliding_window_cache"], 0),
            **dict.fromkeys(["scale", "softcap", "q_norm_epsilon", "k_norm_epsilon"], 0.0),
            **dict.fromkeys(["qk_output", "kv_cache_bit_width"], _INT),
            **dict.fromkeys(["k_quant_type", "v_quant_type"], _STRING),
            "causal": 1,
            "local_window_size": -1,
            "qk_norm_epsilon": 1e-6,
        },
    ),
    "MatMulIntegerToFloat": _Signature("A:A B:B a_scale:F b_scale:F a_zero_point:A? b_zero_point:B? bias:F?"),
    "MatMulNBits": _Signature(
        "A:F B:U scales:F zero_points:Z? g_idx:I? bias:F?",
        1,
        {
            **dict.fromkeys(["K", "N", "block_size"], _Required(_INT)),
            "bits": 4,
            "accuracy_level": 0,
            "weight_prepacked": 0,
        },
    ),
    "MultiHeadAttention": _Signature(
        "query:F key:F? value:F? bias:F? key_padding_mask:I? attention_bias:F? past_key:F? past_value:F? "
        "past_sequence_length:I? cache_indirection:I?",
        4,
        _HEADS,
    ),
    "QAttention": _Signature(
        "input:A weight:B bias:F input_scale:F weight_scale:F mask_index:I? input_zero_point:A? weight_zero_point:B? "
        "past:F?",
        2,
        _PACKED_HEADS,
    ),
    "QEmbedLayerNormalization": _Signature(
        "input_ids:I segment_ids:I? word:A position:A segment:A? gamma:A beta:A mask:I? "
        "word_scale:F position_scale:F segment_scale:F? gamma_scale:F beta_scale:F "
        "word_zero_point:A position_zero_point:A segment_zero_point:A? gamma_zero_point:A beta_zero_point:A",
        2,
        {"epsilon": 1e-12, "mask_index_type": _INT},
    ),
    "QGemm": _Signature(
        "A:A a_scale:F a_zero_point:A B:B b_scale:F b_zero_point:B C:I? y_scale:F? y_zero_point:Y?", 1, _PRODUCT
    ),
    "QLinearAdd": _Signature(_QUANTIZED_PAIR),
    "QLinearAveragePool": _Signature(
        _QUANTIZED,
        1,
        {**_WINDOW, "kernel_shape": _Required(_INTS), "ceil_mode": 0, "count_include_pad": 0, "channels_last": 0},
    ),
    "QLinearConcat": _Signature("Y_scale:F Y_zero_point:Y inputs:ANY*", 1, {"axis": _Required(_INT)}),
    "QLinearConv": _Signature(
        "x:A x_scale:F x_zero_point:A w:B w_scale:F w_zero_point:B y_scale:F y_zero_point:Y B:I?",
        1,
        {**_CONVOLUTION, "channels_last": 0},
    ),
    "QLinearGlobalAveragePool": _Signature(_QUANTIZED, 1, {"channels_last": 0}),
    "QLinearLeakyRelu": _Signature(_QUANTIZED, 1, {"alpha": 0.01}),
    "QLinearMul": _Signature(_QUANTIZED_PAIR),
    "QLinearReduceMean": _Signature(_QUANTIZED, 1, {"axes": _Required(_INTS), "keepdims": _Required(_INT)}),
    "QLinearSigmoid": _Signature(_QUANTIZED),
    "QLinearSoftmax": _Signature(_QUANTIZED, 1, {"axis": -1, "opset": _Required(_INT)}),
    "QLinearWhere": _Signature(
        "condition:C X:A x_scale:F x_zero_point:A Y:A y_scale:F y_zero_point:A z_scale:F z_zero_point:A"
    ),
    "QuantizeLinear": _Signature("x:F y_scale:F y_zero_point:Q?", 1, {"axis": 1}),
    "QuickGelu": _Signature("X:F", 1, {"alpha": 1.702}),
    "RotaryEmbedding": _Signature(
        "input:F position_ids:L cos_cache:F sin_cache:F",
        1,
        {"interleaved": 0, "is_packed_batching": 0, "num_heads": 0, "rotary_embedding_dim": 0, "scale": 1.0},
    ),
    "SkipLayerNormalization": _Signature("input:F skip:F gamma:F beta:F? bias:F?", 4, {"epsilon": 1e-12}),
    "SkipSimplifiedLayerNormalization": _Signature("input:F skip:F gamma:F bias:F?", 4, {"epsilon": 1e-12}),
    "TransposeMatMul": _Signature("A:F B:F", 1, _PRODUCT),
}


def schema_of(op_type: str, domain: str) -> defs.OpSchema | None:
    """Build the schema of a contrib op, or return None if the op is not listed here."""
    if not (signature := {DOMAIN: _SIGNATURES, "": _IN_THE_STANDARD_DOMAIN}.get(domain, {}).get(op_type)):
        return None
    schema: defs.OpSchema = _Schema(
        op_type,
        domain,
        1,
        inputs=list(map(_parameter, signature.inputs.split())),
        outputs=[_parameter(f"output{number}:ANY" + "?" * bool(number)) for number in range(signature.most_outputs)],
        type_constraints=[(letter, [f"tensor({each})" for each in names], "") for letter, names in _TYPES.items()],
        attributes=[_attribute(name, declared) for name, declared in signature.attributes.items()],
    )
    return schema


def _parameter(text: str) -> Any:
    (name, letter), options = text.rstrip("?*").split(":"), _Schema.FormalParameterOption
    option = {"?": options.Optional, "*": options.Variadic}.get(text[-1], options.Single)
    return _Schema.FormalParameter(name, letter, param_option=option, is_homogeneous=letter != "ANY")


def _attribute(name: str, declared: Any) -> Any:
    if isinstance(declared, _Required):
        return _Schema.Attribute(name, declared.type, required=True)
    if isinstance(declared, _Schema.AttrType):
        return _Schema.Attribute(name, declared, required=False)
    return _Schema.Attribute(name, helper.make_attribute(name, declared))
