"""The config keys that all ops share, and those of models. Op-specific keys are in `families`.

Validation, the reference page and the JSON Schema all read these tables.
"""

from __future__ import annotations

from dataclasses import replace

from dnnl_runtime.config.keys import Key, Need, choice, flag, free, text, whole
from dnnl_runtime.config.post_ops import parse_post_ops
from dnnl_runtime.config.quantization import parse_quantization
from dnnl_runtime.config.tensors import parse_dtypes
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.graph.backends.numerics import PRECISIONS
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import FPMATH_MODES
from dnnl_runtime.problems import Dropout
from dnnl_runtime.problems.attributes import ACCUMULATION_MODES, ROUNDING_MODES, SCRATCHPAD_MODES

VERSION = 1
MAX_CASES = 10_000

_STRINGS = {"type": ["string", "array"], "items": {"type": "string"}}
_DROPOUTS = {
    "none": None,
    "plain": Dropout(),
    "mask": Dropout(mask=True),
    "offset": Dropout(offset=True),
    "mask+offset": Dropout(mask=True, offset=True),
}
_DROPOUT = Need("the key dropout", lambda keys: keys.get("dropout"))


def _read_bias(value: ConfigValue) -> DataType | None:
    if isinstance(value.typed, bool):
        return DataType.f32 if value.typed else None
    if not isinstance(value.raw, str) or value.raw.strip().lower() not in DataType.__members__:
        raise value.expected("true or false, or a type such as 'bf16'")
    return DataType.of(value.raw)


def _read_probability(value: ConfigValue) -> float:
    if not 0 <= value.number() <= 1:
        raise value.expected("a number from 0 to 1")
    return value.number()


_PROBABILITY = Key("The rate in a check", "0 to 1", {"type": "number", "minimum": 0, "maximum": 1}, _read_probability)

DOCUMENT = {
    "version": whole("The version of the language that the file needs", 1, default=VERSION),
    "include": free("Other configs, whose problems come first", "A file, or a list", **_STRINGS),
    "runtime": free("Where the work runs", "A table"),
    "defaults": free("Keys for every problem whose op has them", "A table"),
    "problem": free("The problems", "A list of tables"),
    "model": free("A whole network", "A table"),
}

ENGINE = text("The device", "ocl:1")
STEERING = {
    "order": free("Implementations to ask first", 'Globs, as in `["cpu_numba:*"]`', **_STRINGS),
    "skip": free("Implementations never to ask", "Globs", **_STRINGS),
    "strict": flag("Ask only the implementations in the order"),
}
RUNTIME = {"engine": replace(ENGINE, default="cpu"), **STEERING, "threads": whole("Threads for CPU kernels", 1)}

UNSWEPT = {
    "op": text("The primitive; benchdnn's names of drivers work too", "convolution").required(),
    "name": text("A label", "ResNet-50"),
    **STEERING,
}
SHAPES = {
    "shape": text("The dims, in the op's notation", "mb1ic64ih56oc64kh3ph1"),
    "batch": text("A file of shapes", "shapes/resnet.txt"),
}
SWEPT = {
    "mb": whole("Overrides the batch size", 1),
    "engine": ENGINE,
    "dtype": replace(
        text("One type, or one for each main tensor", "u8:s8:u8", parse_dtypes), default="f32"
    ).per_tensor(),
    "layout": text(
        "The activations' layout: a tag, `any`, strides (`8x1`) or an encoding (`csr:0.99`)", "nhwc"
    ).per_tensor(),
    "runtime_dims": whole("A mask of the activations' axes that are known only at execution").per_tensor(),
    "in_place": flag("The result overwrites the first input"),
}
ATTRIBUTES = {
    "post_ops": text("A chain of post-ops", "sum:0.5+clip:0:6+add:f32:per_oc", parse_post_ops, may_be_empty=True),
    "scales": text("Scales by tensor", "src:common:0.5+weights:per_oc", parse_quantization, may_be_empty=True),
    "zero_points": text("Zero points by tensor", "src:common:3", parse_quantization, may_be_empty=True),
    "precomputed_reductions": text("Sums of src by groups", "src:3:s32:1x32", parse_quantization, may_be_empty=True),
    "dropout": replace(
        choice("Dropout, and its optional arguments", _DROPOUTS), read=lambda value: _DROPOUTS[value.choice(_DROPOUTS)]
    ),
    "dropout_probability": _PROBABILITY.needing(*_DROPOUT),
    "dropout_seed": whole("The seed in a check", 0, 2**63 - 1).needing(*_DROPOUT),
    "dropout_offset": whole("The offset in a check", 0, 2**63 - 1).needing(
        "a dropout with an offset", lambda keys: keys.get("dropout") and keys["dropout"].offset
    ),
    "rounding": choice("How the result is rounded", ROUNDING_MODES),
    "wrap": flag("An integer result keeps its low bits instead of saturating"),
    "fpmath": choice("Permits narrower arithmetic", FPMATH_MODES),
    "accumulation": choice("Permits narrower sums", ACCUMULATION_MODES),
    "quantize_src": whole("Permits a matmul to round src to 8 bits, in blocks of this size", 0, 2**31 - 1),
    "deterministic": flag("Asks for the same bits in every run"),
    "scratchpad": choice("Who allocates the temporary memory", SCRATCHPAD_MODES),
}
BIAS = Key("Adds a bias; `true` means f32", "`true`, `false`, a type", {"enum": [True, False, *DataType]}, _read_bias)

NUMERICS = {
    "precision": choice("The type in which f32 activations and weights are stored", PRECISIONS),
    "fpmath": ATTRIBUTES["fpmath"],
    "deterministic": replace(ATTRIBUTES["deterministic"], default=False),
}
"""The keys of a model that --set overrides."""
MODEL = {
    "name": text("A label", "ResNet-18"),
    "inputs": free("By name, each input's `.npy` file or table", "A table"),
    "outputs": free("By the name of an output or an op, its `.npy` file", "A table", type="object"),
    "labels": text("A file of class names: lines, a JSON list or an `id2label` table", "classes.txt"),
    "top": whole("How many classes to print", default=5),
    **NUMERICS,
    "onnx": text("A file or an `hf://` address; it replaces `ops`, `blocks` and `weights`", "model.onnx"),
    "ops": free("Ops and blocks. Each reads the result before it, unless it names its `inputs`", "A list of tables"),
    "blocks": free('By name, `ops` that may use `"$parameters"`, and their `defaults`', "A table"),
    "weights": text("A safetensors file, an `hf://` address or `random`", "model.safetensors"),
}
MODEL_INPUT = {
    "file": free("A `.npy` file, a photo or `random`; several make a batch", "A file, or a list", **_STRINGS),
    "shape": free("The input's dims", "A list", type="array", items={"type": "integer", "minimum": 1}),
    "photo": free("How a photo is prepared", "A table"),
}
PHOTO = {
    "resize": whole("The shorter side, before the centre is cropped", 1),
    "interpolation": choice("How it is resized", ("nearest", "bilinear", "bicubic", "lanczos"), "bilinear"),
    "mean": free("Subtracted from values in [0, 1]", "A number, or one per channel", type=["number", "array"]),
    "std": free("Divides the values after that", "A number, or one per channel", type=["number", "array"]),
}
