"""The code that the attention kernels share for masks, windows and score terms."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.epilogue import function_source
from dnnl_ocl.codegen.extents import known_factor
from dnnl_ocl.codegen.formula_values import require_kinds
from dnnl_ocl.codegen.step import header
from dnnl_ocl.codegen.tensors import Tensor, identifier
from dnnl_ocl.implementation import TYPES_WITHIN_F32, OclImplementation
from dnnl_runtime.plugin import Attention, AttentionBackward, expression_value, formula, require

IMAGE, HEAD, TOKEN, FEATURE = range(4)
PANEL = 64
"""Tensor-core kernels take the features of a head in panels of this many."""
WHOLE_TYPES = {"s32": "int", "s64": "long"}


ADDITIONS = (*OclImplementation.additions, "a choice of softmax", "a window", "score terms", "lengths of keys")


def require_loadable(problem: Attention) -> None:
    for name, desc in problem.arguments.items():
        may_be_whole = name in (*problem.score_operand_names, "lengths")
        allowed = (*TYPES_WITHIN_F32, *WHOLE_TYPES) if may_be_whole else TYPES_WITHIN_F32
        require(desc.dtype in allowed, f"{name} is {desc.dtype}, expected one of {', '.join(allowed)}")


def tensors_of(problem: Attention | AttentionBackward) -> list[Tensor]:
    tensors = [replace(each, is_output=each.name in problem.outputs) for each in Tensor.all_of(problem.arguments)]
    are_scalars = ("lengths", "statistics")
    return [replace(each, lane_axis=IMAGE, piece=1) if each.name in are_scalars else each for each in tensors]


def scores_source(problem: Attention, caps: Capabilities, lanes: int) -> str:
    return "\n".join((_score_terms_source(problem, caps, lanes) if problem.score_terms else "", header("scores.cl")))


def _score_terms_source(problem: Attention, caps: Capabilities, lanes: int) -> str:
    """Return the source of `apply_score_terms`, which applies the score terms to one scaled score.

    The function's point `at` holds the score's image, head, query and key.
    """
    positions = {cast(formula.Index, formula.var(f"axis{n}", INT32_REACH)): f"at.i[{n}]" for n in range(4)}
    inputs = [formula.leaf("score")]
    for argument, desc in zip(problem.score_operand_names, problem.score_operands, strict=True):
        name, whole = identifier(argument), WHOLE_TYPES.get(desc.dtype)
        load = f"{f'as_{whole}' if whole else f'widen_{name}_element'}({name}_element(args, at))"
        inputs.append(formula.leaf(load, kind=desc.dtype.value if whole else "f32"))
    result = expression_value(problem.score_terms, inputs, list(positions)).to("f32")
    require_kinds(formula.walk(result), caps)
    signature = "float apply_score_terms(const args_t args, const point_t at, const float score)"
    return function_source(signature, result, lanes, positions)


def problem_macros(problem: Attention | AttentionBackward, query: Tensor, key: Tensor) -> dict[str, object]:
    macros = {
        "QUERIES": query.dims[TOKEN],
        "ALL_KEYS": key.dims[TOKEN],
        "QUERIES_FACTOR": known_factor(query.dims[TOKEN]),
        "KEYS_FACTOR": known_factor(key.dims[TOKEN]),
        "DEPTH": problem.key.dims[FEATURE],
        "WIDTH": problem.value.dims[FEATURE],
        "HEADS_PER_KEY": problem.query.dims[HEAD] // problem.key.dims[HEAD],
        "SCALE": float(problem.scale),
        "IS_CAUSAL": bool(problem.causal),
        "LEAD": "(KEYS - QUERIES)" if problem.causal == "bottom_right" else 0,
        "WINDOW": problem.window or 0,
        "PAIR_OF_SHARES": f"pair_of_{problem.value.dtype}",
        "HAS_MASK": problem.mask is not None,
        "ADDS_MASK": problem.mask is not None and problem.mask.dtype.is_float,
    }
    if isinstance(problem, AttentionBackward):
        return macros | dict.fromkeys(("KEEPS_NAN", "CLEARS_NAN", "HAS_LENGTHS", "HAS_SCORE_TERMS"), False)
    return macros | {
        "HAS_LENGTHS": problem.lengths is not None,
        **({"OWN_FIELDS": "index_t length;", "KEYS_FACTOR": 1} if problem.lengths else {}),
        "SCALE": float(problem.scale * problem.query_scale),
        "HEEDS_HIDDEN_VALUES": bool(problem.softmax and problem.causal),
        "KEEPS_NAN": problem.softmax == "plain",
        "CLEARS_NAN": problem.softmax == "nan_as_zero",
        "HAS_SCORE_TERMS": bool(problem.score_terms),
    }
