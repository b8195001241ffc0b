"""Which ops become one primitive."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.functions import (
    BINARY,
    COMMUTATIVE,
    DEQUANTIZE,
    FUSED_TYPES,
    QUANTIZE,
    UNARY,
    wrapping,
)
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.windows import outputs_first
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.problems.attributes import MAX_POST_OPS

_INTEGER_PRODUCTS = ("IntegerConvolution", "IntegerMatMul")
_TAKE_POST_OPS = {
    *("Attention", "ConvTranspose", "Convolution", "MatMul", *_INTEGER_PRODUCTS),
    *("AvgPool", "Interpolate", "MaxPool", "LogSoftmax", "SoftMax"),
    *("BatchNormInference", "GroupNorm", "LayerNorm", "RMSNorm"),
    *(f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")),
    *UNARY,
    *BINARY,
    *DEQUANTIZE,
    *("Select", "TypeCast"),
}
_CONVERSIONS = ("TypeCast", *QUANTIZE)
MAX_CHAIN = MAX_POST_OPS // 2 - 1  # An op makes up to two post-ops, and the head may add one.


@dataclass
class Fusion:
    """[dequantized] head [bias] [norm] chain..., each op reading the result of the one before."""

    head: Op
    dequantized: tuple[Op, ...] = ()
    """The ops that give a product its src and weights, if it works on their integers instead."""
    bias: Op | None = None
    """A `BiasAdd` that serves as a convolution's bias."""
    norm: Op | None = None
    """A batch norm to fold into a convolution's weights."""
    chain: list[Op] = field(default_factory=list)
    """Post-ops."""

    @property
    def core(self) -> tuple[Op, ...]:
        return (*self.dequantized, *filter(None, (self.head, self.bias, self.norm)))

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.core, *self.chain)

    @property
    def result(self) -> LogicalTensor:
        return self.ops[-1].outputs[0]


def fuse(dag: Dag, subgraph: Subgraph, unfolded: Collection[int]) -> list[Fusion]:
    """Each runs where its last op stood: all operands are ready by then, and nothing else reads the ops before."""
    matcher = _Matcher(dag, subgraph, unfolded)
    by_last_op = {fusion.ops[-1]: fusion for op in dag.ops if (fusion := matcher.starting_at(op))}
    wanted, fusions = {tensor.id for tensor in subgraph.outputs}, []
    for op in reversed(dag.ops):
        if (fusion := by_last_op.get(op)) and any(tensor.id in wanted for tensor in op.outputs):
            for each in fusion.ops:
                wanted.update(t.id for t in each.inputs[len(fusion.dequantized) if each is fusion.head else 0 :])
            fusions.append(fusion)
    return fusions[::-1]


class _Matcher:
    def __init__(self, dag: Dag, subgraph: Subgraph, unfolded: Collection[int]) -> None:
        self._dag, self._unfolded = dag, unfolded
        self._outputs = {tensor.id for tensor in subgraph.outputs}
        self._constants = {t.id for t in dag.inputs if t.is_constant and not is_symbolic(*t.shape)}
        for op in dag.ops:
            if all(tensor.id in self._constants for tensor in op.inputs) and not is_symbolic(
                *op.attrs.get("starts", ())
            ):
                self._constants.update(tensor.id for tensor in op.outputs if not is_symbolic(*tensor.shape))
        self._taken: set[Op] = set()

    def starting_at(self, head: Op) -> Fusion | None:
        if head in self._taken:
            return None
        fusion = Fusion(head, self._dequantized(head))
        if head.kind in ("Convolution", "ConvTranspose") and len(head.inputs) == 2:
            fusion.bias = self._per_channel(fusion, "BiasAdd")
        norm = self._per_channel(fusion, "BatchNormInference") if head.kind == "Convolution" else None
        if norm and self._can_fold(fusion, norm):
            fusion.norm = norm
        while _takes_more(fusion) and (op := self._follower(fusion)) and _is_post_op(fusion, op):
            fusion.chain.append(op)
        self._taken.update(fusion.ops)
        return fusion

    def _follower(self, fusion: Fusion) -> Op | None:
        """The one op that reads the result, if it keeps its dims and nothing else needs it."""
        result = fusion.result
        readers = self._dag.consumers(result)
        if len(readers) != 1 or readers[0] in self._taken or result.id in self._outputs:
            return None
        (op,), output = readers, readers[0].outputs[0]
        repeats_constant_work = result.id in self._constants and output.id not in self._constants
        return op if same(output.dims, result.dims) and not repeats_constant_work else None

    def _per_channel(self, fusion: Fusion, kind: str) -> Op | None:
        op = self._follower(fusion)
        matches = op and op.kind == kind and op.attrs["data_format"] == fusion.head.attrs["data_format"]
        return op if op and matches and _keeps_type(fusion, op) else None

    def _can_fold(self, fusion: Fusion, norm: Op) -> bool:
        parameters = [tensor for op in (*fusion.core, norm) for tensor in op.inputs[1:]]
        is_known = all(tensor.id in self._constants for tensor in parameters) and not fusion.dequantized
        return is_known and fusion.head.inputs[1].dtype in FUSED_TYPES and norm.id not in self._unfolded

    def _dequantized(self, product: Op) -> tuple[Op, ...]:
        """Both operands must be 8-bit, with scales that can leave the sums."""
        if product.kind not in ("Convolution", "MatMul") or min(len(t.shape) for t in product.inputs[:2]) < 2:
            return ()
        if wrapping(product):
            return ()
        src, weights = (self._dag.producer(tensor) for tensor in product.inputs[:2])
        if not (src and weights and _dequantizes_8_bits(src) and _dequantizes_8_bits(weights) and _is_per_tensor(src)):
            return ()
        rank = len(weights.inputs[0].shape)
        columns = (
            rank - 1 - product.attrs["transpose_b"]
            if product.kind == "MatMul"
            else outputs_first(product.attrs, rank)[0]
        )
        is_per_column = weights.attrs["qtype"] == "per_channel" and weights.attrs["axis"] % rank == columns
        return (src, weights) if is_per_column or _is_per_tensor(weights) else ()


def _dequantizes_8_bits(op: Op) -> bool:
    is_whole = not any(tensor.dtype and tensor.dtype.is_float for tensor in op.inputs[2:])
    return op.kind in DEQUANTIZE and op.inputs[0].dtype in ("s8", "u8") and op.outputs[0].dtype == "f32" and is_whole


def _is_per_tensor(op: Op) -> bool:
    is_one = op.inputs[1:] and all(same(math.prod(tensor.shape), 1) for tensor in op.inputs[1:])
    return bool(op.attrs["qtype"] == "per_tensor" or is_one)


def _takes_more(fusion: Fusion) -> bool:
    """A conversion to another type than f32 must round, so nothing follows it."""
    last = fusion.ops[-1]
    must_round = last.kind in (*_CONVERSIONS, *DEQUANTIZE) and fusion.result.dtype != "f32"
    is_wide = any(tensor.dtype == "f64" for tensor in fusion.head.inputs)
    is_open = fusion.head.kind in _TAKE_POST_OPS and len(fusion.head.outputs) == 1 and len(fusion.chain) < MAX_CHAIN
    return is_open and not must_round and not is_wide and not wrapping(last)


def _keeps_type(fusion: Fusion, op: Op) -> bool:
    numbers = op.inputs[op.kind == "Select" :]
    return op.outputs[0].dtype == fusion.result.dtype and all(tensor.dtype in FUSED_TYPES for tensor in numbers)


def _reads_floats(fusion: Fusion) -> bool:
    """A primitive with nothing but integers at its ends would not round to f32 between them, as the ops do."""
    own = {op.outputs[0].id for op in fusion.ops}
    read = (tensor for op in fusion.ops for tensor in op.inputs if tensor.id not in own)
    return bool(fusion.dequantized) or any(tensor.layout.dtype.is_float for tensor in read)


def _is_post_op(fusion: Fusion, op: Op) -> bool:
    result, is_first = fusion.result, op.inputs[0].id == fusion.result.id
    if wrapping(op):
        return False
    if op.kind in _CONVERSIONS:
        if fusion.head.kind in _INTEGER_PRODUCTS and result.dtype == "s32":
            return op.kind == "TypeCast" and op.outputs[0].dtype == "f32"
        allowed = (*FUSED_TYPES, "s8", "u8") if op.kind in QUANTIZE or _reads_floats(fusion) else FUSED_TYPES
        return is_first and result.dtype == "f32" and op.outputs[0].dtype in allowed
    if op.kind == "Select":
        return op.inputs[1].id == result.id and _keeps_type(fusion, op)
    return (op.kind in UNARY or op.kind in BINARY) and (is_first or op.kind in COMMUTATIVE) and _keeps_type(fusion, op)
