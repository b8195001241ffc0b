"""Finds the chains of ops that become one primitive with post-ops."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import (
    BINARY,
    COMMUTATIVE,
    DEQUANTIZE,
    FUSED_TYPES,
    NARROW_MATMUL,
    QUANTIZE,
    REDUCTIONS,
    UNARY,
    wrapping,
)
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.windows import channels_first, outputs_first
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.problems.attributes import MAX_POST_OPS

_INTEGER_PRODUCTS = ("IntegerConvolution", "IntegerMatMul")
_TAKE_POST_OPS = {
    *("Attention", "ConvTranspose", "Convolution", "MatMul", NARROW_MATMUL, *_INTEGER_PRODUCTS),
    *("AvgPool", "Interpolate", "MaxPool", "LogSoftmax", "SoftMax"),
    *("BatchNormInference", "GroupNorm", "LayerNorm", "RMSNorm"),
    *REDUCTIONS,
    *UNARY,
    *BINARY,
    *DEQUANTIZE,
    *("Select", "TypeCast"),
}
_CONVERSIONS = ("TypeCast", *QUANTIZE)
MAX_CHAIN = MAX_POST_OPS // 2 - 1  # An op makes up to two post-ops, and the head may add one.
_MOST_OPERANDS = 6


@dataclass
class Chain:
    """A sequence of ops, each reading the result of the one before: [dequantized] head [bias] [norm] links...

    A link is either an op that is a plain post-op, or a tuple of ops that form one expression post-op.
    """

    head: Op
    dequantized: tuple[Op, ...] = ()
    """The ops that dequantize a product's src and weights, if the product reads their integer inputs instead."""
    bias: Op | None = None
    """A `BiasAdd` that serves as a convolution's bias."""
    norm: Op | None = None
    """A batch norm to fold into a convolution's weights."""
    links: list[Op | tuple[Op, ...]] = field(default_factory=list)

    @property
    def post_ops(self) -> list[Op]:
        return [op for link in self.links for op in (link if isinstance(link, tuple) else [link])]

    @property
    def core(self) -> tuple[Op, ...]:
        return (*self.dequantized, *filter(None, (self.head, self.bias, self.norm)))

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.core, *self.post_ops)

    @property
    def inputs(self) -> list[LogicalTensor]:
        """The tensors that the chain reads from outside."""
        own = {tensor.id for op in self.ops[len(self.dequantized) :] for tensor in op.outputs}
        read = (t for op in self.ops for t in op.inputs[len(self.dequantized) if op is self.head else 0 :])
        return [tensor for tensor in read if tensor.id not in own]

    @property
    def result(self) -> LogicalTensor:
        return self.ops[-1].outputs[0]

    @property
    def results(self) -> Sequence[LogicalTensor]:
        return self.ops[-1].outputs


def chains(
    dag: Dag,
    heads: Iterable[Op],
    outputs: Collection[int],
    constants: Collection[int] = (),
    unfolded: Collection[int] = (),
    *,
    with_expressions: bool,
) -> list[Chain]:
    """Return a chain for each head that is not already part of an earlier chain.

    A chain can run at the position of its last op: all its operands are ready by then, and nothing else reads its
    intermediate results.
    """
    matcher = _Matcher(dag, outputs, constants, unfolded, with_expressions)
    return list(filter(None, map(matcher.starting_at, heads)))


def constant_tensors(dag: Dag) -> set[int]:
    """Return the ids of the tensors that are the same in every call."""
    found = {t.id for t in dag.inputs if t.is_constant and not is_symbolic(*t.shape)}
    for op in dag.ops:
        if all(tensor.id in found for tensor in op.inputs):
            numbers = [n for each in op.attrs.values() for n in (each if isinstance(each, tuple) else [each])]
            found.update(tensor.id for tensor in op.outputs if not is_symbolic(*tensor.shape, *numbers))
    return found


def stays_unrounded(op: Op, reader: Op) -> bool:
    """Whether a 16-bit result is passed in f32 to its only reader, as it is from one post-op to the next."""
    (result,), numbers = op.outputs, reader.inputs[reader.kind == "Select" :]
    is_arithmetic = op.kind in _TAKE_POST_OPS and op.kind not in (*_CONVERSIONS, *DEQUANTIZE)
    if result.dtype not in ("f16", "bf16") or not is_arithmetic or reader.kind not in (*UNARY, *BINARY, "Select"):
        return False
    is_condition = reader.kind == "Select" and reader.inputs[0].id == result.id
    keeps_type = reader.outputs[0].dtype == result.dtype and all(tensor.dtype in FUSED_TYPES for tensor in numbers)
    return keeps_type and not is_condition and same(result.dims, reader.outputs[0].dims)


class _Matcher:
    def __init__(
        self,
        dag: Dag,
        outputs: Collection[int],
        constants: Collection[int],
        unfolded: Collection[int],
        with_expressions: bool,
    ) -> None:
        self._dag, self._outputs, self._constants, self._unfolded = dag, outputs, constants, unfolded
        self._positions = {op: position for position, op in enumerate(dag.ops)} if with_expressions else {}
        self._taken: set[Op] = set()

    def starting_at(self, head: Op) -> Chain | None:
        if head in self._taken:
            return None
        chain = Chain(head, self._dequantized(head))
        if head.kind in ("Convolution", "ConvTranspose") and len(head.inputs) == 2:
            chain.bias = self._per_channel(chain, "BiasAdd")
        norm = self._per_channel(chain, "BatchNormInference") if head.kind == "Convolution" else None
        if norm and self._can_fold(chain, norm):
            chain.norm = norm
        while _takes_more(chain):
            op = self._follower(chain)
            link = op if op and _is_post_op(chain, op) else self._expression(chain)
            if not link:
                break
            chain.links.append(link)
        self._taken.update(chain.ops)
        return chain

    def _follower(self, chain: Chain) -> Op | None:
        """Return the only reader of the chain's result, if it keeps the dims and the result is no output."""
        result = chain.result
        readers = self._dag.consumers(result)
        if len(readers) != 1 or readers[0] in self._taken or result.id in self._outputs:
            return None
        (op,), output = readers, readers[0].outputs[0]
        repeats_constant_work = result.id in self._constants and output.id not in self._constants
        return op if same(output.dims, result.dims) and not repeats_constant_work else None

    def _expression(self, chain: Chain) -> tuple[Op, ...]:
        """Return the fewest following ops that end in one tensor like the result, and have no outside readers."""
        result, ops = chain.result, list[Op]()
        if not self._positions or result.dtype not in FUSED_TYPES or result.id in self._constants:
            return ()
        last, waiting, operands = result, set[Op](), set[int]()
        while last.id not in self._outputs and len(ops) + len(chain.post_ops) < MAX_CHAIN:
            if not (waiting := waiting.union(self._dag.consumers(last))):
                break
            waiting.remove(op := min(waiting, key=self._positions.__getitem__))
            if op in self._taken or not _is_plain_arithmetic(op) or not same(op.outputs[0].dims, result.dims):
                break
            for each in [each for each in (*self._conditions(op, result), op) if each not in ops]:
                own = {result.id, *(earlier.outputs[0].id for earlier in ops)}
                operands.update(tensor.id for tensor in each.inputs if tensor.id not in own)
                ops.append(each)
            last = op.outputs[0]
            if not waiting and last.dtype == result.dtype and op.kind != "TypeCast":
                return tuple(ops) if len(operands) <= _MOST_OPERANDS else ()
        return ()

    def _conditions(self, reader: Op, result: LogicalTensor, depth: int = 2) -> list[Op]:
        """Return the comparisons that only `reader` uses, as in ReLU's gradient, so their mask is never stored."""
        found = []
        for tensor in {each.id: each for each in reader.inputs}.values() if depth else ():
            op, is_private = self._dag.producer(tensor), len(self._dag.consumers(tensor)) == 1
            is_free = is_private and tensor.id not in self._outputs and tensor.id not in self._constants
            if op and is_free and tensor.dtype == "boolean" and same(tensor.dims, result.dims):
                is_plain = op not in self._taken and _is_plain_arithmetic(op)
                found += [*self._conditions(op, result, depth - 1), op] if is_plain else []
        return found

    def _per_channel(self, chain: Chain, kind: str) -> Op | None:
        op = self._follower(chain)
        matches = op and op.kind == kind and op.attrs["data_format"] == chain.head.attrs["data_format"]
        return op if op and matches and _keeps_type(chain, op) else None

    def _can_fold(self, chain: Chain, norm: Op) -> bool:
        parameters = [tensor for op in (*chain.core, norm) for tensor in op.inputs[1:]]
        is_known = all(tensor.id in self._constants for tensor in parameters) and not chain.dequantized
        return is_known and chain.head.inputs[1].dtype in FUSED_TYPES and norm.id not in self._unfolded

    def _dequantized(self, product: Op) -> tuple[Op, ...]:
        """Return a product's dequantizing ops, if both operands are 8-bit and the scales factor out of the sum."""
        is_product = product.kind in ("Convolution", "MatMul") or _upsamples(product)
        if not is_product or min(len(t.shape) for t in product.inputs[:2]) < 2:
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


def _upsamples(op: Op) -> bool:
    """Whether the op is a transposed convolution whose windows do not overlap. Other kinds are faster in f32."""
    if op.kind != "ConvTranspose" or op.attrs["groups"] != 1 or is_symbolic(*op.outputs[0].shape):
        return False
    src, weights, dst = (tensor.shape for tensor in (*op.inputs[:2], op.outputs[0]))
    image, kernel = channels_first(op.attrs, len(src))[2:], outputs_first(op.attrs, len(src))[2:]
    return all(same(dst[axis], src[axis] * weights[tap]) for axis, tap in zip(image, kernel, strict=True))


def _is_plain_arithmetic(op: Op) -> bool:
    is_real = all(tensor.dtype in (*FUSED_TYPES, "boolean") for tensor in (*op.inputs, *op.outputs))
    return op.kind in POINTWISE_KINDS and op.kind != "BiasAdd" and is_real


def _dequantizes_8_bits(op: Op) -> bool:
    is_whole = not any(tensor.dtype and tensor.dtype.is_float for tensor in op.inputs[2:])
    return op.kind in DEQUANTIZE and op.inputs[0].dtype in ("s8", "u8") and op.outputs[0].dtype == "f32" and is_whole


def _is_per_tensor(op: Op) -> bool:
    is_one = op.inputs[1:] and all(same(math.prod(tensor.shape), 1) for tensor in op.inputs[1:])
    return bool(op.attrs["qtype"] == "per_tensor" or is_one)


def _takes_more(chain: Chain) -> bool:
    """Whether the chain can take another post-op. None can follow a conversion that rounds to less than f32."""
    last = chain.ops[-1]
    must_round = last.kind in (*_CONVERSIONS, *DEQUANTIZE) and chain.result.dtype != "f32"
    is_wide = any(tensor.dtype == "f64" for tensor in chain.head.inputs)
    is_open = chain.head.kind in _TAKE_POST_OPS and len(chain.head.outputs) == 1 and len(chain.post_ops) < MAX_CHAIN
    return is_open and not must_round and not is_wide and not wrapping(last)


def _keeps_type(chain: Chain, op: Op) -> bool:
    numbers = op.inputs[op.kind == "Select" :]
    return op.outputs[0].dtype == chain.result.dtype and all(tensor.dtype in FUSED_TYPES for tensor in numbers)


def _reads_floats(chain: Chain) -> bool:
    """Whether the chain has a float input. An all-integer primitive would not round to f32 as the ops do."""
    own = {op.outputs[0].id for op in chain.ops}
    read = (tensor for op in chain.ops for tensor in op.inputs if tensor.id not in own)
    return bool(chain.dequantized) or any(known_dtype(tensor).is_float for tensor in read)


def _is_post_op(chain: Chain, op: Op) -> bool:
    result, is_first = chain.result, op.inputs[0].id == chain.result.id
    if wrapping(op):
        return False
    if op.kind in _CONVERSIONS:
        if chain.head.kind in _INTEGER_PRODUCTS and result.dtype == "s32":
            return op.kind == "TypeCast" and op.outputs[0].dtype == "f32"
        allowed = (*FUSED_TYPES, "s8", "u8") if op.kind in QUANTIZE or _reads_floats(chain) else FUSED_TYPES
        return is_first and result.dtype == "f32" and op.outputs[0].dtype in allowed
    if op.kind == "Select":
        return op.inputs[1].id == result.id and _keeps_type(chain, op)
    return (op.kind in UNARY or op.kind in BINARY) and (is_first or op.kind in COMMUTATIVE) and _keeps_type(chain, op)
