"""The random choices behind generated cases: sizes with vector tails, layouts, views, types and attributes."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Sequence
from typing import Any, TypeVar

from dnnl_runtime import post
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import Block, DataType, MemoryDesc, Tag
from dnnl_runtime.problems import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS, Dropout, EltwiseOp, PostOp, Quant, Term
from dnnl_runtime.problems.algorithms import COMPARISONS

T = TypeVar("T")
Keywords = dict[str, Any]

FLOATS = ("f32", "f16", "bf16")
INT8 = ("s8", "u8")
WIDE = ("s32", "s64")
RARE_INTEGERS = ("s16", "u16", "u32", "u64")
NARROW = ("f8_e5m2", "f8_e4m3", "f4_e2m1", "s4", "u4")
_VECTOR_EDGES = (7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65)  # Sizes near vector and tile widths.
_EXTENTS = (1, 1, 2, 3, 4, 5, *_VECTOR_EDGES, 70, 100, 128, 130, 257, 1100, 40000)
_PARAMETERS = {"clip": (-0.6, 1.3), "clip_v2": (-0.5, 1.25), "elu": (0.7, 0), "linear": (1.1, -0.3), "pow": (0.3, 2)}

_WHOLE_FUNCTIONS: tuple[tuple[Any, ...], ...] = (
    *((name,) for name in ("abs", "floor", "relu", "round", "sign", "square")),
    *(("relu", -3), ("linear", 3, -(2**24) - 1), ("clip", -(2**24) - 1, 2**60 + 1), ("pow", -1, 3)),
)
_WHOLE_BINARY = [name for name in BINARY_ALGORITHMS if name not in ("div", "pow")]


class Draw(random.Random):
    def __init__(self, seed: str, *, dtype: str | None = None, any_layout: bool = False, rare: bool = False) -> None:
        """With a `dtype`, draw plain cases of that type: no attributes, and row-major unless `any_layout` is set.

        With `rare`, primitives that take integers mostly get one of the `RARE_INTEGERS`.
        """
        super().__init__(seed)
        self._dtype, self._varies_layout = dtype, any_layout or dtype is None
        self._prefers_rare = rare
        self.training_tag: str | None = None
        """If set, the layout of every tensor. It marks a case that imitates part of a training step."""

    def chance(self, share: float) -> bool:
        """Return True with probability `share`. For a plain case it is always False, which turns off the extras."""
        return self._dtype is None and self.random() < share

    def maybe(self, share: float, value: T) -> T | None:
        return value if self.chance(share) else None

    def extent(self, most: int = 70) -> int:
        return self.choice([extent for extent in _EXTENTS if extent <= max(most, 1)])

    def dims(self, rank: int, volume: int = 4000) -> list[int]:
        """Draw dims of up to about `volume` elements. A few are empty, and a few large enough for several threads."""
        volume *= 40 if self.random() < 0.1 else 1
        dims: list[int] = []
        for _ in range(rank):
            dims.append(self.extent(volume // math.prod(dims) // 2 ** (rank - 1 - len(dims))))
        if rank and self.chance(0.02):
            dims[0] = 0
        self.shuffle(dims)
        return dims

    def broadcast(self, dims: Sequence[int]) -> list[int]:
        return [1 if self.chance(0.4) else extent for extent in dims]

    def dtype(self, *more: str) -> str:
        """Draw a float type, or sometimes one of `more`."""
        if self._prefers_rare and "s32" in more and self.chance(0.8):
            return self.choice(RARE_INTEGERS)
        return self._dtype or self.choice(more if more and self.chance(0.35) else ("f32", *FLOATS))

    def near(self, dtype: str, *more: str) -> str:
        """Return `dtype` most of the time, and otherwise draw another type."""
        return self.dtype(*more) if self.chance(0.25) else dtype

    def desc(self, dims: Sequence[int], dtype: str, *, free: bool = False, is_input: bool = False) -> MemoryDesc:
        """Draw a layout for these dims. With `free` it may be `any`, and an input may broadcast with a stride of 0."""
        if self.training_tag:
            return MemoryDesc(dims, dtype, self.training_tag)
        if free and self._varies_layout and self.random() < 0.3:
            return MemoryDesc(dims, dtype, "any")
        if dims and all(dims) and self._varies_layout and self.random() < 0.7:
            with contextlib.suppress(InvalidArguments):  # A 4-bit type needs even strides.
                return self._unusual(dims, dtype, is_input)
        return MemoryDesc(dims, dtype)

    def _unusual(self, dims: Sequence[int], dtype: str, is_input: bool) -> MemoryDesc:
        rank, kind = len(dims), self.choice(("last", "last", "permuted", "blocked", "blocked", "gaps", "view"))
        order = (0, *range(2, rank), 1) if kind == "last" and rank > 1 else tuple(self.sample(range(rank), rank))
        if kind == "blocked":
            blocks = [
                Block(self.choice((2, 3, 4, 8, 16, 16)), self.randrange(min(rank, 2)))
                for _ in range(self.choice((1, 1, 2)))
            ]
            return MemoryDesc(dims, dtype, Tag(tuple(range(rank)), tuple(blocks)))
        if kind == "view":
            starts = [self.randrange(3) for _ in dims]
            parent = MemoryDesc(
                [extent + start + self.randrange(2) for extent, start in zip(dims, starts, strict=True)], dtype
            )
            return parent.submemory(dims, starts)
        if kind != "gaps":
            return MemoryDesc(dims, dtype, Tag(order))
        strides, reach = [0] * rank, 1
        for axis in order:
            if not (is_input and self.chance(0.15)):
                strides[axis] = reach + self.randrange(3)
                reach = strides[axis] * dims[axis]
        return MemoryDesc(dims, dtype, strides=strides)

    def input(self, dims: Sequence[int], dtype: str, *, free: bool = False) -> MemoryDesc:
        return self.desc(dims, dtype, free=free, is_input=True)

    def output(self, dims: Sequence[int], like: MemoryDesc, *more: str) -> MemoryDesc:
        """Draw an output's descriptor. It is often the same as `like`, so that the case can run in place."""
        if tuple(dims) == like.dims and not like.is_any and 0 not in like.strides and self.chance(0.4):
            return like
        return self.desc(dims, self.near(like.dtype, *more), free=True)

    def function(self) -> EltwiseOp:
        algorithm = self.choice(ELTWISE_ALGORITHMS)
        usual = (self.choice((0, 0.1)), 0) if algorithm == "relu" else (None, None)
        return post.eltwise(algorithm, *_PARAMETERS.get(algorithm, usual))

    def whole_function(self) -> EltwiseOp:
        """Draw an eltwise function that maps integers to integers."""
        return post.eltwise(*self.choice(_WHOLE_FUNCTIONS))

    def quant(self, dims: Sequence[int], types: Sequence[str] = (), *, groups: bool = True) -> Quant:
        mask = self.getrandbits(len(dims)) if dims and self.chance(0.6) else 0
        sizes = [
            self.choice([n for n in (1, 2, 4, 8, 16, 32) if not extent % n]) if mask >> axis & 1 else 1
            for axis, extent in enumerate(dims)
        ]
        dtype = self.choice(types) if types and self.chance(0.3) else None
        return Quant(mask, sizes[-2:] if groups and all(dims) and self.chance(0.4) else (), dtype)

    def quantization(self, tensors: dict[str, MemoryDesc], *, zero_points: bool = True) -> Keywords:
        """Draw scales and zero points for the tensors. Integer tensors get them most often."""
        scales, points = {}, {}
        for name, desc in tensors.items():
            if self.chance(0.1 if desc.dtype in FLOATS else 0.6):
                scales[name] = self.quant(desc.dims, ("f16", "bf16", "e8m0", "f8_e4m3"))
            if zero_points and not desc.dtype.is_float and desc.dtype != "boolean" and self.chance(0.35):
                points[name] = self.quant(desc.dims, INT8)
        return {"scales": scales, "zero_points": points}

    def attributes(self, dst: MemoryDesc) -> Keywords:
        """Draw the attributes that any forward primitive takes."""
        keywords: Keywords = {"post_ops": [self._post_op(dst) for _ in range(self.randint(1, 3) * self.chance(0.4))]}
        if dst.dtype in WIDE and self.chance(0.5):
            keywords["post_ops"] = [self._whole_post_op(dst) for _ in range(self.randint(1, 3))]
        if self.chance(0.06):
            keywords["dropout"] = Dropout(mask=self.chance(0.5), offset=self.chance(0.5))
        if dst.dtype in ("f16", "bf16", "f8_e5m2", "f8_e4m3") and self.chance(0.1):
            keywords["rounding"] = "stochastic"
        if self.chance(0.1):
            keywords |= {"deterministic": True, "scratchpad": "user"}
        return keywords

    def _whole_post_op(self, dst: MemoryDesc) -> PostOp:
        kind = self.choice(("eltwise", "eltwise", "binary", "binary", "sum", "select", "expression"))
        if kind == "expression":
            return self._expression(dst, DataType.of(self.choice(WIDE)))
        operand = self.input(self.broadcast(dst.dims), self.choice((*WIDE, "s8")), free=True)
        if kind == "sum":
            return post.sum(self.choice((1, -2)), self.choice((0, 2**24 + 1)))
        if kind == "select":
            return post.select(operand, self.input(self.broadcast(dst.dims), "boolean"))
        return self.whole_function() if kind == "eltwise" else post.binary(self.choice(_WHOLE_BINARY), operand)

    def _post_op(self, dst: MemoryDesc) -> PostOp:
        kind = self.choice(("eltwise", "eltwise", "binary", "binary", "sum", "sum", "prelu", "select", "expression"))
        if kind == "expression":
            return self._expression(dst, DataType.f32)
        operand = self.input(self.broadcast(dst.dims), self.dtype(*INT8), free=True)
        if kind == "sum":
            is_int8 = dst.dtype in INT8 and self.chance(0.5)
            return post.sum(self.choice((1, 0.5, -2, 0)), *(3, self.choice(INT8)) * is_int8)  # type: ignore[arg-type]
        if kind == "select":
            return post.select(operand, self.input(self.broadcast(dst.dims), self.choice(("s8", "boolean"))))
        if kind == "prelu":
            return post.prelu(self.getrandbits(dst.ndims) if dst.ndims else 0)
        return self.function() if kind == "eltwise" else post.binary(self.choice(BINARY_ALGORITHMS), operand)

    def _expression(self, dst: MemoryDesc, dtype: DataType) -> PostOp:
        """Draw an expression post-op. Each step reads the previous term and any earlier one, so terms get shared."""
        types = [self.dtype(*INT8) if dtype.is_float else self.choice(WIDE) for _ in range(self.randrange(3))]
        operands = [self.input(self.broadcast(dst.dims), each, free=True) for each in types]
        terms = [Term("input", (), desc.dtype, number) for number, desc in enumerate(operands, 1)]
        terms.append(Term("input", (), dtype, 0))
        for _ in range(self.randint(2, 4)):
            last, other = len(terms) - 1, self.randrange(len(terms))
            pair = self.choice(((last, other), (other, last)))
            match self.choice(("eltwise", "binary", "binary", "select", "convert")):
                case "eltwise":
                    terms.append(
                        Term("eltwise", (last,), dtype, self.function() if dtype.is_float else self.whole_function())
                    )
                case "binary" if not dtype.is_float and self.chance(0.3):
                    terms.append(Term("wrapping_binary", pair, dtype, self.choice(("add", "sub", "mul"))))
                case "binary":
                    terms.append(
                        Term(
                            "binary",
                            pair,
                            dtype,
                            self.choice(
                                (*("add", "sub", "mul") * 4, *(BINARY_ALGORITHMS if dtype.is_float else _WHOLE_BINARY))
                            ),
                        )
                    )
                case "select":
                    terms.append(Term("binary", pair, DataType.boolean, self.choice(COMPARISONS)))
                    terms.append(Term("select", (last, self.randrange(len(terms)), last + 1), dtype))
                case "convert":
                    narrow = DataType.of(self.choice(("f16", "bf16", "s8", "s32") if dtype.is_float else INT8))
                    terms += [Term("convert", (last,), narrow), Term("convert", (last + 1,), dtype)]
        return post.expression(terms, *operands)
