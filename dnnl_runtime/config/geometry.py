"""For each op, a function that derives the dims of its tensors from the shape and the op-specific keys."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dnnl_runtime.config.notation import DEFAULT_MB, Dims, ShapePairs
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import (
    ArgReduction,
    Attention,
    Concat,
    Dft,
    Gather,
    GroupedMatmul,
    Matmul,
    NonMaxSuppression,
    Pad,
    TopK,
)
from dnnl_runtime.problems.rnn import GATES
from dnnl_runtime.problems.shapes import broadcast
from dnnl_runtime.problems.window import per_axis, window_keywords

Options: TypeAlias = Mapping[str, Any]

MAX_SOURCES = 1024


@dataclass(frozen=True)
class ParsedShape:
    dims: Mapping[str, Dims]
    """The dims of each tensor that the problem has."""
    keywords: Mapping[str, object] = field(default_factory=dict)
    """Extra keyword arguments for the descriptor function."""
    values: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Fixed contents for arguments in a check, such as the `ends` of a grouped matmul."""


# Products


def convolution(sizes: ShapePairs, options: Options, *, transposed: bool = False) -> ParsedShape:
    mb, groups, ic, oc = sizes.count("mb", DEFAULT_MB), sizes.count("g", 1), sizes.count("ic"), sizes.count("oc")
    check(groups and not ic % groups and not oc % groups, f"g is {groups}, which must divide ic {ic} and oc {oc}")
    axes = sizes.window(transposed=transposed)
    channels = (groups, oc // groups, ic // groups) if "g" in sizes else (oc, ic)
    image, positions = [axis.input for axis in axes], [axis.output for axis in axes]
    src, dst = (positions, image) if transposed else (image, positions)
    dims = {"src": (mb, ic, *src), "weights": (*channels, *(axis.kernel for axis in axes)), "dst": (mb, oc, *dst)}
    return ParsedShape(dims | _present(options.get("bias"), bias=(oc,)), window_keywords(axes))


def inner_product(sizes: ShapePairs, options: Options) -> ParsedShape:
    (mb, *features), oc = _image(sizes), sizes.count("oc")
    dims = {"src": (mb, *features), "weights": (oc, *features), "dst": (mb, oc)}
    return ParsedShape(dims | _present(options.get("bias"), bias=(oc,)))


def matmul(tensors: list[Dims], options: Options) -> ParsedShape:
    src, weights, *given = tensors
    dst = Matmul.dst_dims(MemoryDesc(src), MemoryDesc(weights))
    check(given in ([], [dst]), f"the product has dims {dst}, not those after the second colon")
    mask = options.get("bias_mask", 1 << len(dst) - 1)
    check(mask < 1 << len(dst) or not options.get("bias"), f"bias_mask {mask} names an axis beyond those of dst")
    bias = tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(dst))
    return ParsedShape({"src": src, "weights": weights, "dst": dst} | _present(options.get("bias"), bias=bias))


def grouped_matmul(tensors: list[Dims], options: Options) -> ParsedShape:
    (src, weights, *given), sizes = tensors, options.get("group_sizes", ())
    stated = [dims[0] for dims in (weights, *given) if len(dims) == 3]
    check(stated or sizes, "with one matrix of weights, give group_sizes, or the dims of dst after a second colon")
    groups = len(sizes) or stated[0]
    check(stated[:1] in ([], [groups]), f"there are {groups} group sizes, but the shape has another number of groups")
    dst = GroupedMatmul.dst_dims(MemoryDesc(src), MemoryDesc(weights), MemoryDesc((groups,), "s32"))
    check(given in ([], [dst]), f"the product has dims {dst}, not those after the second colon")
    extent = src[0 if len(weights) == 3 else 1]
    check(sum(sizes) <= extent, f"the group sizes add up to {sum(sizes)}, but the axis that they cut has {extent}")
    bias = tuple(n if options.get("bias_mask", 3) >> axis & 1 else 1 for axis, n in enumerate((groups, dst[-1])))
    dims = {"src": src, "weights": weights, "ends": (groups,), "dst": dst} | _present(options.get("bias"), bias=bias)
    return ParsedShape(dims, values={"ends": list(itertools.accumulate(sizes))} if sizes else {})


def attention(tensors: list[Dims], options: Options) -> ParsedShape:
    dims = dict(zip(("query", "key", "value", "mask"), tensors, strict=False))
    dims |= {} if options["prop_kind"] == "forward_inference" else {"statistics": tensors[0][:3]}
    dims |= {"lengths": tensors[0][:1]} if options.get("use_lengths") else {}
    return ParsedShape(dims | {"dst": Attention.dst_dims(*map(MemoryDesc, tensors[:3]))})


def rnn(sizes: ShapePairs, options: Options) -> ParsedShape:
    cell, direction = options["cell"], options["direction"]
    steps, mb, sic = sizes.count("t", 1), sizes.count("mb", DEFAULT_MB), sizes.count("sic")
    slc, dhc = sizes.count("slc", sic), sizes.count("dhc", sic)
    dic, gates = sizes.count("dic", dhc), GATES[cell]
    stack = (sizes.count("l", 1), 2 if direction.startswith("bidirectional") else 1)
    dims = {
        "src_layer": (steps, mb, slc),
        "weights_layer": (*stack, slc, gates, dhc),
        "weights_iter": (*stack, sic, gates, dhc),
        "dst_layer": (steps, mb, dic * (2 if direction == "bidirectional_concat" else 1)),
        **_present(options.get("bias"), bias=(*stack, gates + cell.startswith("lbr"), dhc)),
        **_present(options.get("peephole"), weights_peephole=(*stack, 3, dhc)),
        **_present(options.get("projection"), weights_projection=(*stack, dhc, dic)),
        **_present(cell.endswith("augru"), attention=(steps, mb, 1)),
        **_present(options["first_state"], src_iter=(*stack, mb, sic)),
        **_present(options["last_state"], dst_iter=(*stack, mb, dic)),
        **_present(options["first_state"] and cell == "lstm", src_iter_c=(*stack, mb, dhc)),
        **_present(options["last_state"] and cell == "lstm", dst_iter_c=(*stack, mb, dhc)),
    }
    return ParsedShape(dims)


# Images


def pooling(sizes: ShapePairs, options: Options) -> ParsedShape:
    src, axes = _image(sizes), sizes.window()
    dims = {"src": src, "dst": (*src[:2], *(axis.output for axis in axes))}
    return ParsedShape(dims, {"kernel": [axis.kernel for axis in axes], **window_keywords(axes)})


def resampling(sizes: ShapePairs, options: Options) -> ParsedShape:
    src = _image(sizes)
    return ParsedShape({"src": src, "dst": (*src[:2], *sizes.spatial("o"))})


def batch_normalization(sizes: ShapePairs, options: Options) -> ParsedShape:
    return ParsedShape(_alike(_image(sizes)), {"epsilon": sizes.number("eps", 1 / 16)})


def group_normalization(sizes: ShapePairs, options: Options) -> ParsedShape:
    return ParsedShape(_alike(_image(sizes)), {"epsilon": sizes.number("eps", 1 / 16), "groups": sizes.count("g", 1)})


def lrn(sizes: ShapePairs, options: Options) -> ParsedShape:
    parameters = {key: sizes.number(key, usual) for key, usual in (("alpha", 1 / 8192), ("beta", 0.75), ("k", 1))}
    return ParsedShape(_alike(_image(sizes)), {"local_size": sizes.count("ls", 5), **parameters})


# Tensors of any rank


def one_tensor(tensors: list[Dims], options: Options) -> ParsedShape:
    return ParsedShape(_alike(tensors[0]))


def src_and_dst(tensors: list[Dims], options: Options) -> ParsedShape:
    return ParsedShape({"src": tensors[0], "dst": tensors[1]})


def binary(tensors: list[Dims], options: Options) -> ParsedShape:
    src0, *others = tensors
    if options["algorithm"] == "select" and len(others) == 1:
        others.append(src0)
    dims, dst = {"src0": src0}, src0
    for number, other in enumerate(others, start=1):
        dims[f"src{number}"] = other = _at_rank(other, len(src0))
        dst = broadcast("the dims", dst, other)
    return ParsedShape(dims | {"dst": dst})


def prelu(tensors: list[Dims], options: Options) -> ParsedShape:
    src, weights = tensors
    return ParsedShape({"src": src, "weights": _at_rank(weights, len(src)), "dst": src})


def weighted_sum(tensors: list[Dims], options: Options) -> ParsedShape:
    factors = options["factors"]
    check(len(factors) <= MAX_SOURCES, f"there are {len(factors):,} factors, over the limit of {MAX_SOURCES:,}")
    return ParsedShape(_sources(tensors * len(factors)) | {"dst": tensors[0]}, {"scales": factors})


def concat(tensors: list[Dims], options: Options) -> ParsedShape:
    dst = Concat.dst_dims(tuple(map(MemoryDesc, tensors)), _axis(options, tensors[0]))
    return ParsedShape(_sources(tensors) | {"dst": dst})


def gather(tensors: list[Dims], options: Options) -> ParsedShape:
    src, indices = tensors
    dst = Gather.dst_dims(MemoryDesc(src), MemoryDesc(indices), _axis(options, src))
    return ParsedShape({"src": src, "indices": indices, "dst": dst})


def arg_reduction(tensors: list[Dims], options: Options) -> ParsedShape:
    (src,) = tensors
    return ParsedShape({"src": src, "dst": ArgReduction.dst_dims(MemoryDesc(src), _axis(options, src))})


def top_k(tensors: list[Dims], options: Options) -> ParsedShape:
    (src,) = tensors
    dst = TopK.dst_dims(MemoryDesc(src), _axis(options, src), options.get("k"))
    return ParsedShape({"src": src, "dst": dst, "indices": dst})


def dft(tensors: list[Dims], options: Options) -> ParsedShape:
    (src,), flags = tensors, (bool(options.get(name)) for name in ("inverse", "onesided"))
    dst = Dft.dst_dims(MemoryDesc(src), _axis(options, src), options.get("length"), *flags)
    return ParsedShape({"src": src, "dst": dst})


def random(tensors: list[Dims], options: Options) -> ParsedShape:
    return ParsedShape({"key": (2,), "dst": tensors[0]})


def non_max_suppression(tensors: list[Dims], options: Options) -> ParsedShape:
    (scores,) = tensors
    dst = NonMaxSuppression.dst_dims(MemoryDesc(scores), options.get("max_per_class"))
    given = {name: (1,) for name in ("limit", "score_threshold") if options.get(f"use_{name}")}
    dims = {"boxes": (scores[0], scores[2], 4), "scores": scores, "iou_threshold": (1,), "dst": dst, "count": (1,)}
    return ParsedShape(dims | given)


def scatter(tensors: list[Dims], options: Options) -> ParsedShape:
    src, indices, updates = tensors
    dims = {"indices": indices, "updates": updates, "dst": src}
    return ParsedShape(dims, {"src": None}) if options.get("keeps_dst") else ParsedShape({"src": src, **dims})


def pad(tensors: list[Dims], options: Options) -> ParsedShape:
    (src,) = tensors
    ends = ((key, options[key][0] if len(options[key]) == 1 else options[key]) for key in ("before", "after"))
    padding = tuple(zip(*(per_axis(key, given, len(src)) for key, given in ends), strict=True))
    return ParsedShape({"src": src, "dst": Pad.dst_dims(MemoryDesc(src), padding)}, {"padding": padding})


def _image(sizes: ShapePairs) -> Dims:
    return (sizes.count("mb", DEFAULT_MB), sizes.count("ic"), *sizes.spatial())


def _alike(dims: Dims) -> dict[str, Dims]:
    return {"src": dims, "dst": dims}


def _present(condition: object, **dims: Dims) -> dict[str, Dims]:
    return dims if condition else {}


def _sources(tensors: list[Dims]) -> dict[str, Dims]:
    return {f"src{number}": dims for number, dims in enumerate(tensors)}


def _at_rank(dims: Dims, rank: int) -> Dims:
    """Extend dims to `rank` with trailing 1s, as benchdnn does."""
    return dims + (1,) * (rank - len(dims))


def _axis(options: Options, dims: Dims) -> int:
    axis: int = options["axis"]
    return axis + len(dims) if -len(dims) <= axis < 0 else axis
