"""Which ops become one primitive."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from dnnl_runtime.graph.backend import Subgraph
from dnnl_runtime.graph.builtin.functions import BINARY, COMMUTATIVE, UNARY
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.op import Op
from dnnl_runtime.problems.attributes import MAX_POST_OPS

TAKE_POST_OPS = {"Convolution", "MatMul", "MaxPool", "AvgPool", "BatchNormInference", "SoftMax", "LogSoftmax"}
TAKE_POST_OPS |= UNARY.keys() | BINARY.keys()
MAX_CHAIN = MAX_POST_OPS // 2 - 1  # An op makes up to two post-ops, and the head may add one.
FUSED_TYPES = ("f32", "f16", "bf16")  # Post-ops work in f32, and would skip an integer's rounding.


@dataclass
class Fusion:
    """head [bias] [norm] chain..., each op reading the result of the one before."""

    head: Op
    bias: Op | None = None
    """A `BiasAdd` that serves as a convolution's bias."""
    norm: Op | None = None
    """A batch norm to fold into a convolution's weights."""
    chain: list[Op] = field(default_factory=list)
    """Post-ops."""

    @property
    def core(self) -> tuple[Op, ...]:
        return tuple(op for op in (self.head, self.bias, self.norm) if op)

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.core, *self.chain)

    @property
    def result(self) -> LogicalTensor:
        return self.ops[-1].outputs[0]


def fuse(subgraph: Subgraph, unfolded: Collection[Op]) -> list[Fusion]:
    """Each runs where its last op stood: all operands are ready by then, and nothing else reads the ops before."""
    matcher = _Matcher(subgraph, unfolded)
    by_last_op = {fusion.ops[-1]: fusion for op in subgraph.dag.ops if (fusion := matcher.starting_at(op))}
    return [by_last_op[op] for op in subgraph.dag.ops if op in by_last_op]


class _Matcher:
    def __init__(self, subgraph: Subgraph, unfolded: Collection[Op]) -> None:
        self._dag, self._unfolded = subgraph.dag, unfolded
        self._outputs = {tensor.id for tensor in subgraph.outputs}
        self._constants = {tensor.id for tensor in subgraph.inputs if tensor.is_constant}
        self._constants |= {op.outputs[0].id for op in self._dag.constant_ops(self._constants)}
        self._taken: set[Op] = set()

    def starting_at(self, head: Op) -> Fusion | None:
        if head in self._taken:
            return None
        fusion = Fusion(head)
        if head.kind == "Convolution":
            if len(head.inputs) == 2:
                fusion.bias = self._per_channel(fusion, "BiasAdd")
            if (norm := self._per_channel(fusion, "BatchNormInference")) and self._can_fold(fusion, norm):
                fusion.norm = norm
        while head.kind in TAKE_POST_OPS and len(fusion.chain) < MAX_CHAIN and (op := self._post_op(fusion)):
            fusion.chain.append(op)
        self._taken.update(fusion.ops)
        return fusion

    def _follower(self, fusion: Fusion) -> Op | None:
        """The one op that reads the result, if it keeps its dims and type and nothing else needs it."""
        result = fusion.result
        readers = self._dag.consumers(result)
        if len(readers) != 1 or readers[0] in self._taken or result.id in self._outputs:
            return None
        (op,), (output,) = readers, readers[0].outputs
        is_alike = output.dims == result.dims and output.dtype == result.dtype
        is_narrow = all(tensor.dtype in FUSED_TYPES for tensor in op.inputs)
        repeats_constant_work = result.id in self._constants and output.id not in self._constants
        return op if is_alike and is_narrow and not repeats_constant_work else None

    def _per_channel(self, fusion: Fusion, kind: str) -> Op | None:
        op = self._follower(fusion)
        matches = op and op.kind == kind and op.attrs["data_format"] == fusion.head.attrs["data_format"]
        return op if matches else None

    def _can_fold(self, fusion: Fusion, norm: Op) -> bool:
        """Narrower weights would be rounded a second time."""
        parameters = [tensor for op in (*fusion.core, norm) for tensor in op.inputs[1:]]
        is_known = all(tensor.id in self._constants for tensor in parameters)
        return is_known and fusion.head.inputs[1].dtype == "f32" and norm not in self._unfolded

    def _post_op(self, fusion: Fusion) -> Op | None:
        op = self._follower(fusion)
        if op is None or not (op.kind in UNARY or op.kind in BINARY):
            return None
        return op if op.inputs[0].id == fusion.result.id or op.kind in COMMUTATIVE else None
