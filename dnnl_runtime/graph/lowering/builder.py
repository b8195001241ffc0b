"""Turns requests into instructions, choosing each primitive's engine and layouts and adding the copies needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Engine
from dnnl_runtime.api.primitive_desc import implementation_of
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.lowering.choosing import Choice, choose, described
from dnnl_runtime.graph.lowering.describing import Describer
from dnnl_runtime.graph.lowering.nibbles import in_bytes
from dnnl_runtime.graph.lowering.requests import ExpressionLink, Request, copying, ops_of, running_type
from dnnl_runtime.graph.program.instructions import HostCall, Instruction, PrimitiveCall
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import Dims, Layout, dense, for_primitive, reshaped, retyped, unplaced, window
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType, MemoryDesc


class InstructionList:
    """Collects instructions. Each writes new buffers, so one that ends up unused can simply be dropped."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.instructions: list[Instruction] = []
        self.copies: dict[tuple[BufferView, Layout], BufferView] = {}
        """The converted copies, by the original value and the layout or type that was needed."""
        self._engine = subgraph.engine
        self._describer = Describer(fpmath=subgraph.fpmath, deterministic=subgraph.deterministic)
        self._may_fall_back = subgraph.fallback and not subgraph.engine.is_host
        self._known: dict[Hashable, BufferView] = {}

    # Sources and results

    def input(self, tensor: LogicalTensor) -> BufferView:
        return PlannedBuffer(self._engine, tensor.layout, tensor.is_constant, port=tensor.id).whole

    def literal(self, array: NDArray[Any], name: str) -> BufferView:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            results = {"x": MemoryDesc(array.shape, array.dtype)}
            self._known[key] = self._on_host("literal", name, (), lambda: {"x": array}, key, {}, results)["x"]
        return self._known[key]

    def fold(
        self, op: Op, function: Callable[..., Any], reads: Mapping[str, BufferView], results: Mapping[str, MemoryDesc]
    ) -> dict[str, BufferView]:
        """Compute new constants from other constants on the host, with a function of arrays."""
        parameters = (op.kind, *op.attrs.items(), *results.values())
        return self._on_host("fold", op.name, (op,), function, parameters, reads, results)

    def empty(self, dims: Dims, dtype: DataType) -> BufferView:
        return BufferView(PlannedBuffer(self._engine, MemoryDesc((0,), dtype), is_constant=True), dense(dims, dtype))

    def output(self, value: BufferView, tensor: LogicalTensor, name: str) -> BufferView:
        """Make `value` an output of the partition. Its buffer is used if it is a fitting temporary, else a copy."""
        layout, buffer = tensor.layout, value.buffer
        if layout.is_any:
            layout = retyped(value.layout, value.dtype) if value.is_static else dense(value.dims, value.dtype)
        if not layout.size:
            return PlannedBuffer(self._engine, layout, is_constant=False, port=tensor.id).whole
        fills = value.layout == layout and layout.is_dense and same(layout.nbytes, buffer.layout.nbytes)
        if not (fills and buffer.is_temporary):
            value = self.run(copying(value, layout, name), once=False)
        if value.buffer.engine is not self._engine:
            value = self._transfer(value, self._engine, name, layout, once=False)
        value.buffer.port = tensor.id
        return value

    # Work

    def run(self, request: Request, *, once: bool = True) -> BufferView:
        """Add a primitive and return its result. With `once`, work on constants runs only during preparation."""
        return self.run_all(request, once=once)[next(iter(request.outputs))]

    def run_all(self, request: Request, *, once: bool = True) -> dict[str, BufferView]:
        """Like `run`, but return all outputs, by argument name."""
        if not any(layout.size for layout in request.outputs.values()):
            return {name: self.empty(layout.dims, layout.dtype) for name, layout in request.outputs.items()}
        try:
            choice = choose(request, self._engine, self._describer)
        except Unimplemented:
            if request.chain:
                return self._unfused(request)
            if not self._may_fall_back:
                raise
            choice = choose(request, Engine("cpu"), self._describer)
        return self._unfused(request) if self._chain_demotes(request, choice) else self._call(request, choice, once)

    def _chain_demotes(self, request: Request, choice: Choice) -> bool:
        """Whether the post-ops force a lower-ranked implementation than the primitive would get without them."""
        has_expression = any(isinstance(link, ExpressionLink) for link in request.chain)
        if not (has_expression or (request.chain and choice.is_last_resort)):
            return False
        bare = choose(_without_chain(request), self._engine, self._describer)
        return implementation_of(bare.pd).rank > implementation_of(choice.pd).rank

    def run_as_told(self, request: Request, *, once: bool = True) -> tuple[api.PrimitiveDesc, dict[str, BufferView]]:
        """Add a primitive in exactly these layouts and on this engine, or raise `Unimplemented`."""
        layouts = {**{name: value.layout for name, value in request.inputs.items()}, **request.outputs}
        choice = described(request, layouts, self._engine, self._describer)
        return choice.pd, self._call(request, choice, once)

    def _unfused(self, request: Request) -> dict[str, BufferView]:
        *links, last = request.chain
        value = self.run(_without_chain(request))
        for link in links:
            value = self.run(link.alone(value, unplaced(value.dims, value.dtype)))
        return {"dst": self.run(last.alone(value, request.result))}

    def _call(self, request: Request, choice: Choice, once: bool) -> dict[str, BufferView]:
        pd, reads = choice.pd, {}
        for name, value in {**request.inputs, **request.operands}.items():
            label = request.name if request.function is api.reorder else f"{request.name}.{name}"
            reads[name] = self._moved(
                self.convert(value, _filled(pd.arguments[name], value.layout), label), pd.engine, label
            )
        asked = {**request.outputs, **choice.layouts}
        layouts = {name: _filled(pd.arguments[name], asked.get(name, pd.arguments[name])) for name in pd.outputs}
        is_constant = once and all(value.is_constant for value in reads.values())
        is_constant &= all(isinstance(layout, MemoryDesc) for layout in layouts.values())
        writes = {name: PlannedBuffer(pd.engine, layout, is_constant).whole for name, layout in layouts.items()}
        ops = tuple(dict.fromkeys((*request.ops, *(op for link in request.chain for op in ops_of(link)))))
        fields: dict[str, Any] = {"pd": pd, "post_ops": request.post_ops, "describe": choice.describe}
        self.instructions.append(PrimitiveCall(name=request.name, ops=ops, reads=reads, writes=writes, **fields))
        return dict(writes)

    def _on_host(
        self,
        kind: str,
        name: str,
        ops: tuple[Op, ...],
        function: Callable[..., Any],
        parameters: Hashable,
        reads: Mapping[str, BufferView],
        results: Mapping[str, MemoryDesc],
    ) -> dict[str, BufferView]:
        writes = {key: PlannedBuffer(self._engine, desc, is_constant=True).whole for key, desc in results.items()}
        fields: dict[str, Any] = {"kind": kind, "function": function, "parameters": parameters}
        self.instructions.append(HostCall(name=name, ops=ops, reads=reads, writes=writes, **fields))
        return dict(writes)

    # Views where the layout allows them, and copies otherwise

    def convert(self, value: BufferView, layout: Layout, name: str) -> BufferView:
        """Return the value in another layout or type. A copy is made only if needed, and shared by all who ask."""
        if value.layout.at_offset(0) == layout.at_offset(0):
            return value
        if (value, layout) not in self.copies:
            if value.parts == 2 and (pair := in_bytes(value.layout, layout)):  # Copying whole bytes is much faster.
                packed = self.run(copying(BufferView(value.buffer, pair[0]), pair[1], name))
                self.copies[value, layout] = BufferView(packed.buffer, layout)
            else:
                self.copies[value, layout] = self.run(copying(value, layout, name))
        return self.copies[value, layout]

    def cast(self, value: BufferView, dtype: DataType, name: str) -> BufferView:
        return value if value.dtype == dtype else self.convert(value, retyped(value.layout, dtype), name)

    def reshape(self, value: BufferView, dims: Dims, name: str) -> BufferView:
        if same(value.dims, dims):
            return value
        if not value.layout.size:
            return self.empty(dims, value.dtype)
        if layout := reshaped(value.layout, dims):
            return BufferView(value.buffer, layout)
        value = self.convert(value, dense(value.dims, value.dtype), name)
        return BufferView(value.buffer, dense(dims, value.dtype).at_offset(value.layout.offset0))

    def window(self, value: BufferView, dims: Dims, starts: Dims, steps: Dims, name: str) -> BufferView:
        """Return a strided slice of the value. Steps must not be negative; a step of 0 broadcasts."""
        if not all(dims):
            return self.empty(dims, value.dtype)
        if value.layout.inner_blocks:
            value = self.convert(value, dense(value.dims, value.dtype), name)
        return BufferView(value.buffer, window(value.layout, dims, starts, steps))

    def broadcast(self, value: BufferView, dims: Dims, name: str) -> BufferView:
        value = value.at_rank(len(dims))
        steps = tuple(map(int, map(same, value.dims, dims)))
        return value if all(steps) else self.window(value, dims, (0,) * len(dims), steps, name)

    def _moved(self, value: BufferView, engine: Engine, name: str) -> BufferView:
        if value.buffer.engine is engine:
            return value
        if (value, engine) not in self._known:
            self._known[value, engine] = self._transfer(value, engine, name, value.buffer.layout, once=True)
        return self._known[value, engine]

    def _transfer(self, value: BufferView, engine: Engine, name: str, layout: Layout, *, once: bool) -> BufferView:
        """Copy the whole buffer to another engine, so that the view keeps the layout given to the primitive."""
        moved = PlannedBuffer(engine, layout, once and value.buffer.whole.is_constant)
        reads, writes = {"x": BufferView(value.buffer, layout)}, {"x": moved.whole}
        self.instructions.append(
            HostCall(name=name, kind="transfer", ops=(), function=dict, reads=reads, writes=writes)
        )
        return BufferView(moved, value.layout)


def _without_chain(request: Request) -> Request:
    return replace(request, chain=(), outputs={"dst": _unrounded(request)})


def _unrounded(request: Request) -> Layout:
    result, dtype = request.result, running_type(request)
    return unplaced(result.dims, dtype) if result.is_any else retyped(result, dtype)


def _filled(desc: MemoryDesc, layout: Layout) -> Layout:
    """Return `desc` with symbols for its runtime dims: `layout` if that matches it, and otherwise a dense layout."""
    if for_primitive(layout) == desc:
        return layout
    return dense(layout.dims, desc.dtype, desc.order if desc.tag else None) if desc.is_runtime else desc
