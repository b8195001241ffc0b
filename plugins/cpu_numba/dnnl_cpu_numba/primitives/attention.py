"""Attention of one query for each head. The composed implementation takes all other cases."""

from __future__ import annotations

from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.token_attention import CHUNK, MOST_STACK_FLOATS, TokenAttention, record_floats, stack_floats
from dnnl_cpu_numba.primitives.recipe import FLOATS, CpuImplementation, Recipe, is_plain
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Attention, Feature, formula, require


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
        is_early = not problem.softmax and abs(problem.scale) <= 1  # There, it cannot overflow before the score does.
        scales = (problem.scale, 1.0) if is_early else (problem.query_scale, problem.scale)
        optional = tensors.get("mask"), tensors.get("lengths")
        recipe.passes.append(
            TokenAttention(
                query, key, value, *optional, partials, scales, problem.softmax, problem.window, Epilogue.of(problem)
            )
        )
