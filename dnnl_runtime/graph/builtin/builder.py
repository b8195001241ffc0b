"""From requests to instructions: the engine and layouts of each primitive, and the copies that those take."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.api import Engine
from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph.backend import Subgraph
from dnnl_runtime.graph.builtin.instructions import Buffer, HostCall, Instruction, PrimitiveCall, Value
from dnnl_runtime.graph.builtin.requests import BinaryLink, Request, any_layout
from dnnl_runtime.graph.logical_tensor import Dims, LogicalTensor
from dnnl_runtime.graph.op import Op
from dnnl_runtime.graph.schemas.base import inverse
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import post_op_argument


class Builder:
    """Collects instructions. Each writes new buffers, so one that ends up unused does no harm."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.instructions: list[Instruction] = []
        self._engine, self._fpmath = subgraph.engine, subgraph.fpmath
        self._may_fall_back = subgraph.fallback and not subgraph.engine.is_host
        self._copies: dict[tuple[Value, MemoryDesc | Engine], Value] = {}

    def input(self, tensor: LogicalTensor) -> Value:
        return Value(Buffer(self._engine, tensor.is_constant, port=tensor.id), tensor.desc)

    def output(self, value: Value, tensor: LogicalTensor, name: str) -> Value:
        """Make `value` the output: its own buffer if that is free and fits, else a copy."""
        desc = tensor.desc.resolve(value.desc)
        if not (value.desc == desc and desc.is_dense and value.buffer.is_temporary):
            value = self.run(_copy(value, desc, name), once=False)
        if value.buffer.engine is not self._engine:
            value = self._transfer(value, self._engine, name, once=False)
        value.buffer.port = tensor.id
        return value

    def run(self, request: Request, *, once: bool = True) -> Value:
        """The result of a primitive. With `once`, work on constants alone is left to the preparation."""
        if not request.dst.size:
            return Value(Buffer(self._engine, is_constant=once), request.dst.resolve("abx"))
        try:
            return self._call(request, self._engine, once)
        except Unimplemented:
            if request.chain:
                return self._unfused(request)
            if not self._may_fall_back:
                raise
        return self._call(request, Engine("cpu"), once)

    def compute(
        self, ops: tuple[Op, ...], function: Callable[..., Any], reads: Mapping[str, Value], **results: MemoryDesc
    ) -> dict[str, Value]:
        """New constants, which a function of arrays makes from others."""
        writes = {name: Value(Buffer(self._engine, is_constant=True), desc) for name, desc in results.items()}
        call = HostCall(name=ops[0].name, kind="fold", ops=ops, function=function, reads=reads, writes=writes)
        self.instructions.append(call)
        return dict(writes)

    def convert(self, value: Value, desc: MemoryDesc, name: str) -> Value:
        """The value in another layout or type; itself if it has those, and one copy however many ask."""
        if value.desc == desc:
            return value
        if (value, desc) not in self._copies:
            self._copies[value, desc] = self.run(_copy(value, desc, name))
        return self._copies[value, desc]

    def reshape(self, value: Value, dims: Dims, name: str) -> Value:
        if not value.desc.size:
            return Value(value.buffer, MemoryDesc(dims, value.desc.dtype))
        with suppress(InvalidArguments):  # The layout does not allow it.
            return Value(value.buffer, value.desc.reshape(dims))
        return self.reshape(self.convert(value, _row_major(value.desc), name), dims, name)

    def _call(self, request: Request, engine: Engine, once: bool) -> Value:
        post_ops = [link.post_op for link in request.chain]
        descs = {name: any_layout(v.desc) if name in request.free else v.desc for name, v in request.inputs.items()}
        describe = partial(request.describe, engine, dst=request.dst, fpmath=self._fpmath, **descs)
        try:
            pd = describe(post_ops=post_ops)
        except Unimplemented:
            if request.describe is api.reorder:
                raise
            # A simple device may take no views and no blocks.
            describe = partial(describe, **{name: _row_major(desc) for name, desc in descs.items() if not desc.is_any})
            pd = describe(post_ops=post_ops)
        links = enumerate(request.chain)
        given = {**request.inputs, **{post_op_argument(i): x.operand for i, x in links if isinstance(x, BinaryLink)}}
        reads = {}
        for name, value in given.items():
            label = request.name if request.describe is api.reorder else f"{request.name}.{name}"
            reads[name] = self._move(self.convert(value, pd.arguments[name], label), engine, label)
        is_constant = once and all(value.buffer.is_constant for value in reads.values())
        dst = Value(Buffer(engine, is_constant), pd.arguments["dst"])
        ops = tuple(dict.fromkeys((*request.ops, *(link.op for link in request.chain))))
        self.instructions.append(
            PrimitiveCall(
                name=request.name,
                ops=ops,
                reads=reads,
                writes={"dst": dst},
                pd=pd,
                post_ops=post_ops,
                describe=describe,
            )
        )
        return dst

    def _unfused(self, request: Request) -> Value:
        value = self.run(dataclasses.replace(request, chain=()))
        for link in request.chain:
            value = self.run(link.alone(value, request.dst))
        return value

    def _move(self, value: Value, engine: Engine, name: str) -> Value:
        if value.buffer.engine is engine:
            return value
        if (value, engine) not in self._copies:
            self._copies[value, engine] = self._transfer(value, engine, name, once=True)
        return self._copies[value, engine]

    def _transfer(self, value: Value, engine: Engine, name: str, *, once: bool) -> Value:
        moved = Value(Buffer(engine, once and value.buffer.is_constant), value.desc)
        call = HostCall(name=name, kind="transfer", ops=(), function=dict, reads={"x": value}, writes={"x": moved})
        self.instructions.append(call)
        return moved


def transpose(value: Value, order: Dims) -> Value:
    """As NumPy's; no data moves."""
    return Value(value.buffer, value.desc.permute_axes(inverse(order)))


def insert_axes(value: Value, position: int, count: int = 1) -> Value:
    return Value(value.buffer, value.desc.insert_axes(position, count)) if count else value


def _copy(value: Value, desc: MemoryDesc, name: str) -> Request:
    return Request(name=name, ops=(), describe=api.reorder, inputs={"src": value}, dst=desc)


def _row_major(desc: MemoryDesc) -> MemoryDesc:
    return MemoryDesc(desc.dims, desc.dtype)
