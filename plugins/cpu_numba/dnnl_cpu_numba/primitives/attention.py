"""Attention with one query for each head, and non-causal attention. All other cases use the composed primitive."""

from __future__ import annotations

from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.multipliers import Amx, Bf16Dots, Multiplier
from dnnl_cpu_numba.kernels.row_attention import RowAttention
from dnnl_cpu_numba.kernels.token_attention import CHUNK, MOST_STACK_FLOATS, TokenAttention, record_floats, stack_floats
from dnnl_cpu_numba.primitives.recipe import FLOATS, CpuImplementation, Recipe, is_plain
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Attention, ExpressionOp, Feature, formula, require

_MOST_FEATURES = 128  # The largest head size, since a job's packed copies are on the stack.


class CpuTokenAttention(CpuImplementation[Attention]):
    name = "cpu_numba:token_attention"
    family = Attention
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)
    interface = 5
    additions = ("a choice of softmax", "a window", "lengths of keys")

    def check(self, problem: Attention) -> None:
        (_, heads, queries, depth), (_, shared, keys, _) = problem.query.dims, problem.key.dims
        require(queries == 1 and keys, "is for one query and at least one key")
        require(problem.causal != "top_left", 'with "top_left", one query sees only one key')
        require(not (problem.softmax and problem.window), "does not read the values outside a window")
        require(stack_floats(heads // shared, depth) <= MOST_STACK_FLOATS, "its queries would not fit the stack")
        for name, desc in problem.arguments.items():
            allowed = {"mask": (*FLOATS, "boolean", "s8", "u8"), "lengths": ("s32",)}.get(name, FLOATS)
            require(desc.dtype in allowed, f"{name} is {desc.dtype}, not one of {', '.join(allowed)}")

    def prepare(self, problem: Attention, recipe: Recipe) -> None:
        tensors = {name: TensorRef(name, desc) for name, desc in problem.arguments.items()}
        require(all(map(is_plain, tensors.values())), "takes no blocked layouts")
        query, key, value = tensors["query"], tensors["key"], tensors["value"]
        require(key.strides[3] == value.strides[3] == 1, "needs each key and each value in one piece")
        records = query.sized_dims[0] * formula.ceil_div(key.sized_dims[2], CHUNK) * problem.query.dims[1]
        floats = records * record_floats(problem.value.dims[3])
        partials = recipe.temporary(MemoryDesc((floats if isinstance(floats, int) else RUNTIME_DIM,)), [floats], [0])
        optional, scales = (tensors.get("mask"), tensors.get("lengths")), _scales(problem)
        recipe.passes.append(
            TokenAttention(
                query, key, value, *optional, partials, scales, problem.softmax, problem.window, Epilogue.of(problem)
            )
        )


class CpuRowAttention(CpuImplementation[Attention]):
    name = "cpu_numba:row_attention"
    family = Attention
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)
    interface = 5
    additions = ("a choice of softmax", "score terms")

    def check(self, problem: Attention) -> None:
        require(not problem.causal, "is for queries that see all keys")
        require(problem.query.dims[2] != 1, "is for several queries")
        features = problem.key.dims[3], problem.value.dims[3]
        require(0 < min(features) <= max(features) <= _MOST_FEATURES, f"takes 1 to {_MOST_FEATURES} features")
        require(all(term.op != "index" for term in problem.score_terms), "takes no positions in score terms")
        for name, desc in problem.arguments.items():
            allowed = (*FLOATS, "boolean", "s8", "u8") if name == "mask" else FLOATS
            require(desc.dtype in allowed, f"{name} is {desc.dtype}, not one of {', '.join(allowed)}")

    def prepare(self, problem: Attention, recipe: Recipe) -> None:
        isa, tensors = recipe.machine.isa, {name: TensorRef(name, desc) for name, desc in problem.arguments.items()}
        require(isa.has_masks, "needs AVX-512")
        for name, tensor in tensors.items():
            require(is_plain(tensor), "takes no blocked layouts")
            is_row = tensor.desc.dims[-1] == 1 or tensor.desc.strides[-1] == 1
            require(is_row, f"needs the last axis of {name} in one piece")
        heads = tensors["query"], tensors["key"], tensors["value"]
        operands = tuple(tensors[name] for name in problem.score_operand_names)
        terms = [Operation(ExpressionOp(problem.score_terms, problem.score_operands), operands)]
        scoring = Epilogue(tensors["dst"], tuple(terms if problem.score_terms else ()))
        multiplier = Multiplier("f32")
        if all(each.desc.dtype == "bf16" for each in (*heads, tensors["dst"])):  # Softmax weights become bf16 too.
            multiplier = Amx("bf16") if isa.has_amx else Bf16Dots("bf16") if isa.has_bf16_dots else multiplier
        mask, epilogue, threads = tensors.get("mask"), Epilogue.of(problem), recipe.machine.threads
        recipe.passes.append(
            RowAttention(*heads, mask, scoring, _scales(problem), problem.softmax, epilogue, multiplier, threads)
        )


def _scales(problem: Attention) -> tuple[float, float]:
    """The factors before and after the product of query and key."""
    # A scale that shrinks is applied first, so the product cannot overflow unless the score does.
    is_early = not problem.softmax and abs(problem.scale) <= 1
    return (problem.scale, 1.0) if is_early else (problem.query_scale, problem.scale)
