"""What the descriptor functions share: checking their arguments, hints, and dispatch."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, ParamSpec, TypeAlias, get_args

from dnnl_runtime.api.descriptors.options import Options, attributes_of, flag
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc, problem_of, select
from dnnl_runtime.dispatch import Overrides, verbose
from dnnl_runtime.errors import InvalidArguments, check, choose, suggest
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc, integer
from dnnl_runtime.problems import Problem
from dnnl_runtime.problems.algorithms import as_f32
from dnnl_runtime.problems.base import FORWARD_PROP_KINDS
from dnnl_runtime.problems.parameters import with_rounded_parameters
from dnnl_runtime.problems.window import SAME_PADDINGS, Padding

Parameters = ParamSpec("Parameters")
Describe: TypeAlias = Callable[..., PrimitiveDesc]


def descriptor(function: Callable[Parameters, PrimitiveDesc]) -> Callable[Parameters, PrimitiveDesc]:
    """Decorate a descriptor function with checks of its arguments.

    They reject a misspelt keyword, which `**options` would swallow, and a wrong type for a flag or a `MemoryDesc`.
    """
    parameters = inspect.signature(function).parameters
    known = {*parameters, *Options.__optional_keys__} - {"options"}
    positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    types = _parameter_types(function)
    flags = {name for name, kinds in types.items() if kinds == (bool,)}
    desc_types = {name: kinds for name, kinds in types.items() if MemoryDesc in kinds}

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> PrimitiveDesc:
        for name in keywords.keys() - known:
            raise InvalidArguments(f"unknown keyword {name!r}{suggest(name, known)}")
        if len(args) > len(positional) or not keywords.keys().isdisjoint(positional[: len(args)]):
            raise InvalidArguments(_misplaced(function.__name__, positional, desc_types))
        for name, value in (*zip(parameters, args, strict=False), *keywords.items()):
            if name in flags:
                flag(name, value)
            elif not isinstance(value, desc_types.get(name, object)):
                raise InvalidArguments(f"{name} is a {type(value).__name__}, expected a MemoryDesc")
        try:
            return function(*args, **keywords)
        except InvalidArguments as error:
            if "check" in verbose.events:
                verbose.refused(function.__name__, error)
            raise

    return checked


@functools.cache
def desc_parameters(function: Describe) -> frozenset[str]:
    """The parameters of a descriptor function that take a `MemoryDesc`, or a sequence of them."""
    types = _parameter_types(function)
    return frozenset(name for name, kinds in types.items() if MemoryDesc in kinds or Sequence[MemoryDesc] in kinds)


def _parameter_types(function: Describe) -> dict[str, tuple[Any, ...]]:
    """Return the annotated types of each parameter as a tuple, with unions split into their members."""
    hints = inspect.get_annotations(function, eval_str=True)
    return {name: get_args(hint) if isinstance(hint, UnionType) else (hint,) for name, hint in hints.items()}


def _misplaced(function: str, positional: Sequence[str], descs: Iterable[str]) -> str:
    """Word the error for too many positional arguments.

    The usual cause is oneDNN's argument order, which has the bias before dst. Here the bias is a keyword.
    """
    by_keyword = [f"{name}=" for name in descs if name not in positional]
    advice = f"; pass {', '.join(by_keyword)} as a keyword, unlike in oneDNN" if by_keyword else ""
    return f"{function} takes only ({', '.join(positional)}) by position, and each of them once{advice}"


def backward_of(family: type[Problem]) -> Callable[[Describe], Describe]:
    """Like `descriptor`, but also add `hint=`: the forward primitive descriptor, which supplies omitted arguments."""

    def decorate(function: Describe) -> Describe:
        checked, signature = descriptor(function), inspect.signature(function)
        *own, options = signature.parameters.values()

        @functools.wraps(function)
        def hinted(*args: Any, hint: PrimitiveDesc | None = None, **keywords: Any) -> PrimitiveDesc:
            left_out = [parameter for parameter in own[len(args) :] if parameter.name not in keywords]
            if hint is not None:
                check_hint(hint, family)
                supplied = problem_of(hint).keywords | gradient_descs(hint) | dict(hint.arguments)
                keywords |= {each.name: supplied[each.name] for each in left_out if each.name in supplied}
            for parameter in left_out:
                is_missing = parameter.default is parameter.empty and parameter.name not in keywords
                check(not is_missing, f"{function.__name__} needs {parameter.name}, or the forward descriptor as hint=")
            pd = checked(*args, **keywords)
            if hint is not None:
                _check_agreement(problem_of(pd), problem_of(hint))
            return pd

        hint = inspect.Parameter(
            "hint", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="PrimitiveDesc | None"
        )
        hinted.__signature__ = signature.replace(parameters=[*own, hint, options])  # type: ignore[attr-defined]
        return hinted

    return decorate


def check_hint(hint: object, family: type[Problem]) -> None:
    if not isinstance(hint, PrimitiveDesc) or not isinstance(problem_of(hint), family):
        raise InvalidArguments(f"hint is {hint!r}, expected the descriptor of a forward {family.kind}")


def gradient_descs(hint: PrimitiveDesc) -> dict[str, MemoryDesc]:
    """Return a "diff_" descriptor for each argument of the forward pass, dense and in that argument's layout."""
    return {f"diff_{name}": desc.dense() for name, desc in hint.arguments.items()}


def _check_agreement(backward: Problem, forward: Problem) -> None:
    for name, value in backward.keywords.items():
        expected = forward.keywords[name]
        agrees = value == expected
        if isinstance(value, float) and "f32" in (backward.real_type, forward.real_type):
            agrees = as_f32(name, value) == as_f32(name, expected)
        check(agrees, f"{name} is {value!r}, but that of the hint is {expected!r}")
    for name, desc in backward.tensors.items():
        tensor = forward.tensors.get(name.removeprefix("diff_"))
        check(tensor or name != "workspace", "the hint has no workspace; make it with prop_kind='forward_training'")
        if tensor and tensor.dims != desc.dims:
            raise InvalidArguments(f"{name} has dims {desc.dims}, but those of the hint are {tensor.dims}")


def describe(problem: Problem, engine: EngineLike, options: Options, *foreign: tuple[str, Engine]) -> PrimitiveDesc:
    """Attach the attributes in `options` to the problem, and choose its implementation."""
    attrs = attributes_of(options, problem.result)
    overrides = Overrides.of(options.get("order"), options.get("skip"), options.get("strict"))
    problem = problem if attrs == problem.attrs else problem.replace(attrs=attrs)
    problem = problem.with_open_layouts()
    if not problem.keeps_integers:  # Round here, so that every implementation sees the same parameters.
        problem = with_rounded_parameters(problem, problem.real_type)
    return select(problem, Engine.of(engine), overrides.in_effect(), foreign)


def check_static(kind: str, descs: Mapping[str, MemoryDesc]) -> None:
    """Reject runtime dims, for callers that compute with the dims before a problem can validate them."""
    for name, desc in descs.items():
        if desc.is_runtime:
            raise InvalidArguments(f"{name} is {desc}, but {kind} takes no runtime dims")


def forward(prop_kind: str) -> str:
    return choose("prop_kind", prop_kind, FORWARD_PROP_KINDS)


def inferred(dims: tuple[int, ...], dtype: DataType) -> MemoryDesc:
    return MemoryDesc(dims, dtype, None if RUNTIME_DIM in dims else "any")


def padding_and_rule(padding: Padding | str, *, ceil_mode: bool = False) -> tuple[Padding, str | None]:
    """Split `padding` into explicit amounts and a rule, such as "same_upper", that depends on the input size."""
    if isinstance(padding, str):
        return 0, choose("padding", padding, SAME_PADDINGS)
    return padding, "ceil" if ceil_mode else None


def product_type(src: DataType, weights: DataType, options: Options) -> DataType:
    """Return the default dst type of a matmul or convolution.

    Float inputs keep their type. Integers give f32 if there are scales, s32 if they have up to 8 bits, and otherwise
    s64 or u64.
    """
    if src.is_float or weights.is_float:
        return src if src.is_float else weights
    if isinstance(scales := options.get("scales"), Mapping) and scales:
        return DataType.f32
    if "u64" in (src, weights):
        return DataType.u64
    return DataType.s32 if max(src.bits, weights.bits) <= 8 else DataType.s64


def axis_of(axis: int, desc: MemoryDesc) -> int:
    """Resolve a negative axis, which counts from the end. The problem checks the range."""
    axis = integer("axis", axis)
    return axis + desc.ndims if -desc.ndims <= axis < 0 else axis


def sources(srcs: Any) -> tuple[MemoryDesc, ...]:
    descs = tuple(srcs) if isinstance(srcs, Iterable) else ()
    check(descs, f"srcs is {srcs!r}, expected a list of one MemoryDesc or more")
    for position, desc in enumerate(descs):
        check(isinstance(desc, MemoryDesc), f"srcs[{position}] is a {type(desc).__name__}, expected a MemoryDesc")
    return descs
