"""Building a test case from a primitive's random keywords.

This adds backward passes, runtime dims and in-place runs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from dnnl_runtime import api
from dnnl_runtime.api import EngineLike, PrimitiveDesc
from dnnl_runtime.api.descriptors.fused import fused as describe_fused
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.errors import Error, InvalidArguments, check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems import (
    Attention,
    AttentionBackward,
    ConvolutionPass,
    Dft,
    Fused,
    GroupedMatmul,
    Matmul,
    Problem,
    Reduction,
    Rnn,
)
from dnnl_runtime.testing.cases import elementwise, fused, images, lines, products, signals, windows
from dnnl_runtime.testing.cases.draw import Draw, Keywords
from dnnl_runtime.testing.reference import reference_only

_DATA_AND_WEIGHTS = ("_backward_data", "_backward_weights")
_LISTS = ("srcs", "score_operands")  # The keywords that take several descriptors.
_ATTEMPTS = 200
_PLAIN_ATTEMPTS = 20  # Plain cases are seldom invalid, unless the primitive is not defined for the type.


class _CaseMaker(NamedTuple):
    keywords: Callable[[Draw], Keywords]
    function: str
    backward: tuple[str, ...] = ()


_FAMILIES = {
    "arg_reduction": _CaseMaker(lines.arg_reduction, "arg_reduction"),
    "attention": _CaseMaker(products.attention, "attention", ("_backward",)),
    "batch_normalization": _CaseMaker(windows.batch_normalization, "batch_normalization_forward", ("_backward",)),
    "binary": _CaseMaker(elementwise.binary, "binary"),
    "concat": _CaseMaker(elementwise.concat, "concat"),
    "convolution": _CaseMaker(products.convolution, "convolution_forward", _DATA_AND_WEIGHTS),
    "convolution_depthwise": _CaseMaker(products.convolution_depthwise, "convolution_forward"),
    "copy": _CaseMaker(elementwise.copy, "copy"),
    "deconvolution": _CaseMaker(products.deconvolution, "deconvolution_forward", _DATA_AND_WEIGHTS),
    "dft": _CaseMaker(signals.dft, "dft"),
    "eltwise": _CaseMaker(elementwise.eltwise, "eltwise_forward", ("_backward",)),
    "fused": _CaseMaker(fused.fused, "fused"),
    "gather": _CaseMaker(elementwise.gather, "gather"),
    "group_normalization": _CaseMaker(windows.group_normalization, "group_normalization_forward", ("_backward",)),
    "grouped_matmul": _CaseMaker(products.grouped_matmul, "grouped_matmul"),
    "inner_product": _CaseMaker(products.inner_product, "inner_product_forward", _DATA_AND_WEIGHTS),
    "layer_normalization": _CaseMaker(windows.layer_normalization, "layer_normalization_forward", ("_backward",)),
    "lrn": _CaseMaker(windows.lrn, "lrn_forward", ("_backward",)),
    "matmul": _CaseMaker(products.matmul, "matmul"),
    "non_max_suppression": _CaseMaker(signals.non_max_suppression, "non_max_suppression"),
    "pad": _CaseMaker(elementwise.pad, "pad"),
    "pooling": _CaseMaker(windows.pooling, "pooling_forward", ("_backward",)),
    "prelu": _CaseMaker(elementwise.prelu, "prelu_forward", ("_backward",)),
    "random": _CaseMaker(signals.random, "random"),
    "reduction": _CaseMaker(elementwise.reduction, "reduction"),
    "reorder": _CaseMaker(elementwise.reorder, "reorder"),
    "resampling": _CaseMaker(windows.resampling, "resampling_forward", ("_backward",)),
    "rnn": _CaseMaker(products.rnn, "{cell}_forward", ("_backward",)),
    "scan": _CaseMaker(lines.scan, "scan"),
    "scatter": _CaseMaker(lines.scatter, "scatter"),
    "select": _CaseMaker(elementwise.select, "binary"),
    "shuffle": _CaseMaker(elementwise.shuffle, "shuffle_forward", ("_backward",)),
    "softmax": _CaseMaker(windows.softmax, "softmax_forward", ("_backward",)),
    "sparse_matmul": _CaseMaker(products.sparse_matmul, "matmul"),
    "sparse_reorder": _CaseMaker(elementwise.sparse_reorder, "reorder"),
    "sum": _CaseMaker(elementwise.weighted_sum, "sum"),
    "top_k": _CaseMaker(lines.top_k, "top_k"),
}
KINDS = {name + suffix: (name, suffix) for name, family in _FAMILIES.items() for suffix in ("", *family.backward)}
"""Maps each kind of problem to its family and the suffix of its direction, such as "_backward_data"."""
_TRAINING_TAGS = {"layer_normalization": "abx", "matmul": "abx", "pooling": "axb"}


class Case(NamedTuple):
    function: str
    keywords: Keywords
    actual: dict[str, MemoryDesc]
    """The concrete descriptors of the arguments that have runtime dims."""
    in_place: str | None
    further_sizes: Sequence[dict[str, MemoryDesc]] = ()
    """Like `actual`, for more executions of the same kernel."""

    def describe(self, engine: EngineLike, **options: Any) -> PrimitiveDesc:
        function = describe_fused if self.function == "fused" else getattr(api, self.function)
        return function(engine, **self.keywords, **options)


def generate(kind: str, number: int, seed: int = 0, *, dtype: str | None = None) -> Case:
    """Generate the case with this kind, number and seed. With a `dtype`, it is a plain case of that type.

    Of every five cases, one is plain f32 and one is f32 in any layout, so that a new plugin has something to accept.
    One in twenty is f64, and one in twenty favours the rarer integers. For primitives on images, one in ten is f32 with
    a runtime batch and runtime spatial sizes. One in twenty has the layouts and flags of a training step, for the
    families in `_TRAINING_TAGS`.
    """
    name, suffix = KINDS[kind]
    plain_type = "f64" if number % 20 == 12 else "f32" if number % 5 >= 3 else None
    any_layout, rare = not dtype and number % 5 != 3, number % 20 == 16
    draw = Draw(f"{kind} {number} {seed}", dtype=dtype or plain_type, any_layout=any_layout, rare=rare)
    draw.training_tag = _TRAINING_TAGS.get(name) if not dtype and number % 20 == 14 else None
    for _ in range(_PLAIN_ATTEMPTS if dtype else _ATTEMPTS):
        try:
            with reference_only():
                return _attempt(draw, _FAMILIES[name], suffix, opens_image=not dtype and number % 10 == 9)
        except InvalidArguments as error:  # Random keywords are not always valid, so draw again.
            refusal = error
    raise Error(f"found no valid case of {kind}: {refusal}")


def _attempt(draw: Draw, family: _CaseMaker, suffix: str, *, opens_image: bool) -> Case:
    keywords = family.keywords(draw)
    case = Case(family.function.format(cell=keywords.pop("cell", "")), keywords, keywords.pop("actual", {}), None)
    case = _backward(draw, case, suffix) if suffix else case
    pd = case.describe("cpu")
    problem = problem_of(pd)
    if not problem.attrs.reads_dst and not problem.result.is_any:
        twins = [name for name in problem.in_place if problem.tensors[name].same_layout(problem.result)]
        case = case._replace(in_place=draw.choice(twins) if twins and draw.chance(0.6) else None)
    if isinstance(problem, Rnn) and not problem.workspace and draw.chance(0.5):
        case = case._replace(keywords=products.rnn_variants(draw, case.keywords, problem))
        return _with_runtime_dims(draw, case, case.describe("cpu")) if draw.chance(0.5) else case
    if isinstance(problem, Fused):  # A fused problem has drawn its own runtime dims.
        return case
    if isinstance(problem, images.IMAGE_PROBLEMS) and (opens_image or draw.chance(0.25)):
        return _at_many_sizes(draw, case, problem)
    may_be_open = problem.allows_runtime_dims and not (isinstance(problem, Rnn) and problem.workspace)
    return _with_runtime_dims(draw, case, pd) if may_be_open and draw.chance(0.3) else case


def _backward(draw: Draw, ahead: Case, suffix: str) -> Case:
    """Derive a backward case from a forward one. The gradients get random layouts, and the rest is inherited."""
    function = ahead.function.removesuffix("_forward") + suffix
    own = inspect.signature(getattr(api, ahead.function)).parameters
    keywords = {name: value for name, value in ahead.keywords.items() if name in own}
    if ahead.function == "attention":
        keywords = products.trainable_attention(keywords)
    descs = [value for name, value in keywords.items() if isinstance(value, MemoryDesc) and name != "mask"]
    if not all(desc.dtype.is_float for desc in descs):
        raise InvalidArguments("gradients need floats")
    hint = ahead._replace(keywords=keywords | {"prop_kind": "forward_training"}).describe("cpu")
    parameters = inspect.signature(getattr(api, function)).parameters
    supplied: Keywords = problem_of(hint).keywords | dict(hint.arguments)
    for name, desc in hint.arguments.items():
        like = supplied.get("diff_src") if name == "dst" else None
        supplied[f"diff_{name}"] = (
            like if like and like.dims == desc.dims and draw.chance(0.4) else draw.desc(desc.dims, desc.dtype)
        )
    if "diff_weights_overwrite" in parameters:
        keywords = {
            name: desc for name, desc in supplied.items() if name.startswith("diff_") and name != "diff_workspace"
        }
        return Case(function, keywords | {"hint": hint, "diff_weights_overwrite": draw.chance(0.5)}, {}, None)
    keywords = {name: supplied[name] for name in parameters if name in supplied}
    if "prop_kind" in parameters and draw.chance(0.2):
        keywords["prop_kind"] = "backward_data"
    if "algorithm" in parameters and "algorithm" not in keywords:
        keywords["algorithm"] = ahead.keywords["algorithm"]
    return Case(function, keywords, {}, None)


def _at_many_sizes(draw: Draw, case: Case, static: Problem) -> Case:
    case = case._replace(keywords=images.opened(draw, static, case.keywords))
    problem = problem_of(case.describe("cpu"))
    if not problem.tensors["src"].is_runtime:
        return case
    sizes = images.sizes_for(draw, problem)
    check(sizes, "no size suits the open problem")
    return case._replace(actual=sizes[0], further_sizes=sizes[1:])


def _with_runtime_dims(draw: Draw, case: Case, static: PrimitiveDesc) -> Case:
    problem: Problem = problem_of(static)
    keywords = dict(case.keywords)
    rows_only = isinstance(problem, Matmul) and draw.chance(0.5)  # As in a network, whose weights are constant.

    def hide(name: str, desc: MemoryDesc) -> MemoryDesc:
        if isinstance(problem, ConvolutionPass) and name.removeprefix("diff_") in ("weights", "bias"):
            return desc
        if isinstance(problem, Rnn) and name.startswith("weights"):
            return desc
        return _hidden(draw, desc, range(desc.ndims - 1) if rows_only else _open_axes(problem, name))

    hidden = {name: hide(name, desc) for name, desc in problem.tensors.items() if name != "weights" or not rows_only}
    keywords |= {name: desc for name, desc in hidden.items() if name in keywords}
    listed = [name for name in hidden if name.partition("[")[0] in _LISTS]
    keywords |= {key: [hidden[name] for name in listed] for key in _LISTS if key in keywords}
    operands = {name: hide(name, desc) for name, desc in problem.attrs.operands.items() if draw.chance(0.5)}
    if operands:
        keywords["post_ops"] = problem.attrs.with_operands(operands).post_ops
    case = case._replace(keywords=keywords)
    stated = {*keywords, *listed, *(operands and problem.attrs.operands)}
    stated -= {name for name, desc in (hidden | operands).items() if desc.is_any}
    actual = {
        name: known if name in stated or desc.tag is None else MemoryDesc(known.dims, known.dtype, desc.tag)
        for name, desc in case.describe("cpu").arguments.items()
        if desc.is_runtime and (known := static.arguments[name])
    }
    return case._replace(actual=actual)


def _open_axes(problem: Problem, name: str) -> Collection[int]:
    """Return the axes of an argument that may be runtime dims."""
    axes = range(problem.arguments[name].ndims)
    if isinstance(problem, Attention | AttentionBackward) and name != "mask" and len(axes) > 1 and "[" not in name:
        return axes[::2]
    if isinstance(problem, ConvolutionPass):
        return [axis for axis in axes if axis != 1]
    if isinstance(problem, Rnn):
        return [2] if "_iter" in name else () if name == "bias" else axes[:2]
    if isinstance(problem, GroupedMatmul) and (len(axes) == 3 or name in ("ends", "bias")):
        return axes[1:]
    if isinstance(problem, Dft):
        return axes[:-1]
    if isinstance(problem, Reduction) and name == "dst":
        return [axis for axis in axes if axis not in problem.axes]
    return axes


def _hidden(draw: Draw, desc: MemoryDesc, axes: Collection[int]) -> MemoryDesc:
    """Replace some of the dims on `axes` by runtime dims. The layout is a tag, or strides that may be runtime too."""
    dims = [RUNTIME_DIM if axis in axes and draw.chance(0.5) else extent for axis, extent in enumerate(desc.dims)]
    if desc.tag is not None and (desc.inner_blocks or draw.chance(0.7)):
        return MemoryDesc(dims, desc.dtype, desc.tag)
    if desc.inner_blocks:
        return desc
    return MemoryDesc(dims, desc.dtype, strides=[RUNTIME_DIM if draw.chance(0.6) else n for n in desc.strides])
