"""Translates a region of ATen nodes to a graph."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from numpy.typing import NDArray
from torch._ops import OpOverload
from torch.fx import Node, map_arg

from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph.building.algebra import narrow
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.emitting import emit
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.overwriting import overwriting
from dnnl_runtime.graph.building.traced import Traced, initializer, input_tensor, name_new
from dnnl_runtime.graph.running.compiled_graph import Port
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import hint, same
from dnnl_runtime.torch.aten import AtenCall, converter_of, require
from dnnl_runtime.torch.extents import Bindings, evaluate, symbols_in
from dnnl_runtime.torch.nodes import NUMBERS, arguments, example, is_empty, is_item, is_only_scattered, is_view, results
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.tensors import DATA_TYPES, Arrangement, Form


class Region(NamedTuple):
    """The part of an ATen graph that becomes one subgraph. It is called with its inputs, then its sizes."""

    nodes: Sequence[Node]
    inputs: Sequence[Node]
    sizes: Mapping[Any, Node]
    """For each SymPy symbol, the input of the ATen graph that holds its value."""
    outputs: Sequence[Node]
    writes: Mapping[Node, Node]
    """The inputs that the call changes, each with the node that has its new values."""
    weights: Collection[Node]
    """The inputs that belong to a module, have fixed dims, and are not written by the graph."""
    hints: Bindings
    """The sizes in the call that Dynamo traced."""


def objection(node: Node, hints: Bindings, options: BackendOptions) -> str | None:
    """Return why the node cannot run in this backend, or None if it can.

    The node's converter is simply tried on the traced sizes, so there is no second list of rules to keep in step.
    """
    try:
        require(isinstance(node.target, OpOverload) and converter_of(node.target), "the graph has no such op")
        operands = list(map(example, node.all_input_nodes))
        first: Any = next((each for each in results(node) if each is not None), None)
        used = [first, *(example(user) for user in node.users if is_item(user))]
        for value in (*operands, *used):
            _check_value(value, hints)
        is_dense = all(Arrangement.of(value, hints).is_dense for value in used)
        require(is_dense or is_view(node) or is_only_scattered(node), "its result has gaps in memory")
        checks = Checks()
        known = {
            each: input_tensor(each.name, DATA_TYPES[value.dtype], _dims(value, hints))
            for each, value in zip(node.all_input_nodes, operands, strict=True)
            if isinstance(value, torch.Tensor)
        }
        inputs = list(known.values())
        for each in (node, *filter(is_item, node.users)):
            known[each] = _translate(each, known, hints, options, checks)
        emit(inputs, {each.name: x for each, x in known.items() if isinstance(x, Traced)}, checks)
    except (Unimplemented, InvalidArguments) as error:
        return str(error)
    return None


class Translation:
    """A region as a graph whose ports are named after its nodes and symbols."""

    def __init__(self, region: Region, options: BackendOptions) -> None:
        self.region, self._options = region, options
        self.forms = {node: Form.of(example(node)) for node in (*region.inputs, *region.outputs)}
        self.arrangements = {n: Arrangement.of(example(n), region.hints) for n in (*region.inputs, *region.outputs)}
        shown = {dim for node in region.inputs for dim in self._pattern(node)}
        self.hidden_sizes = [symbol for symbol in region.sizes if str(symbol) not in shown]
        """Sizes that are no input's dim. Each is passed as a port with no elements; see `size_port_dims`."""
        self._labels = self._common_labels()

    def ports(self, constants: Collection[Node]) -> dict[str, Port]:
        variables = (node for node in self.region.inputs if node not in constants)
        ports = {
            node.name: Port(DATA_TYPES[example(node).dtype], [self._labels.get(n, n) for n in self._pattern(node)])
            for node in variables
        }
        return ports | {str(symbol): Port(DATA_TYPES[torch.uint8], (None, None, 0)) for symbol in self.hidden_sizes}

    def graph(self, constants: Mapping[Node, NDArray[Any]], dims: Mapping[str, Dims]) -> Outline:
        """Build the graph. Any outputs beyond the region's are run-time checks, which must be true."""
        region, ports, checks = self.region, self.ports(constants), Checks()
        given = {name: input_tensor(name, port.dtype, dims[name]) for name, port in ports.items()}
        variables = (node for node in region.inputs if node not in constants)
        named = {label: n for node in variables for label, n in zip(self._pattern(node), dims[node.name], strict=True)}
        named |= {name: dims[name][0] - dims[name][1] for name in map(str, self.hidden_sizes)}
        bindings = {symbol: named[str(symbol)] for symbol in region.sizes}

        known: dict[Node, Any] = {node: initializer(array) for node, array in constants.items()}
        for node in region.inputs:
            known[node] = known.get(node) or self._as_seen_by_pytorch(node, given[node.name], bindings)
            name_new([known[node]], node.name)
        written = {given[node.name] for node in region.writes}
        for node in region.nodes:
            known[node] = _translate(node, known, bindings, self._options, checks, written)
        outputs = {node.name: known[node].transpose(self.arrangements[node].order) for node in region.outputs}
        for node, value in region.writes.items():
            outputs[written_name(node)] = known[value].transpose(self.arrangements[node].order)
        for name, output in outputs.items():
            name_new([output], name)
        outline = emit(given.values(), outputs, checks)
        if region.writes and self._options.engine.is_host:  # Other devices work on copies, and cannot write in place.
            pairs = {written_name(node): node.name for node in region.writes}
            outline = overwriting(outline, pairs, self._options.engine)
        return outline._replace(complaints=None)  # A failed check is reported by PyTorch.

    def _common_labels(self) -> dict[int | str, int | str]:
        """Give one name to the open dims of many similar inputs, so that the graph expects them to be equal.

        Dynamo gives each tensor of a KV cache its own length. Learning pair by pair that they agree would take a new
        trace for each layer.
        """
        alike: dict[Hashable, list[int | str]] = {}
        for node in self.region.inputs:
            dims = self.arrangements[node].stored_dims(_dims(example(node), self.region.hints))
            for axis, label in enumerate(self._pattern(node)):
                if isinstance(label, str):
                    alike.setdefault((dims, axis), []).append(label)
        return {label: labels[0] for labels in alike.values() if len(set(labels)) > 2 for label in labels}

    def _pattern(self, node: Node) -> list[int | str]:
        dims = self.arrangements[node].stored_dims(self.forms[node].dims)
        return [dim if isinstance(dim, int) else str(dim) for dim in dims]

    def _as_seen_by_pytorch(self, node: Node, port: Traced, bindings: Bindings) -> Traced:
        arrangement, dims = self.arrangements[node], _dims(example(node), bindings)
        tensor = port.transpose(arrangement.inverse)
        for axis, dim in enumerate(dims):
            # To the graph, a dim such as batch * length is an unknown of its own. A full slice ties it to the others.
            if axis not in arrangement.repeated and not same(tensor.shape[axis], dim):
                tensor = narrow(tensor, axis, 0, dim)
        return tensor.expand(dims)


def written_name(node: Node) -> str:
    """Return the name of the output that holds a mutated input's new values."""
    return f"new {node.name}"


def size_port_dims(value: int) -> Dims:
    """Encode an int argument as the dims of an empty tensor. It takes two dims, since the int may be negative."""
    return (max(value, 0), max(-value, 0), 0)


def _translate(
    node: Node,
    known: Mapping[Node, Any],
    bindings: Bindings,
    options: BackendOptions,
    checks: Checks,
    written: Collection[Traced] = (),
) -> Any:
    def operand(each: Node) -> Any:
        return evaluate(example(each), bindings) if isinstance(example(each), NUMBERS) else known[each]

    def arrangement() -> Arrangement:
        return Arrangement.of(example(node.all_input_nodes[0]), bindings)

    if is_item(node):
        several, position = known[node.all_input_nodes[0]], cast(int, node.args[1])
        require(position < len(several) and several[position], f"its result {position} has no counterpart in the graph")
        result = several[position]
    else:
        assert isinstance(node.target, OpOverload)
        convert = converter_of(node.target)
        assert convert
        values = results(node)
        dtypes = [None if each is None else DATA_TYPES.get(each.dtype) for each in values]
        used = {cast(int, user.args[1]) for user in node.users if is_item(user)} or {0}
        call = AtenCall(options, checks, dtypes, lambda at: _dims(values[at], bindings), used, written, arrangement)
        result = convert(call, *map_arg(arguments(node), operand))
        name_new(filter(None, result) if isinstance(result, list) else [result], node.name)
        checks.sign(node.target, node.name)
    if isinstance(result, Traced):
        sizes = {symbol: hint(value) for symbol, value in bindings.items()}
        expected = _dims(example(node), sizes), DATA_TYPES[example(node).dtype]
        require((tuple(map(hint, result.shape)), result.dtype) == expected, "the graph's result has other dims or type")
    return result


def _dims(tensor: torch.Tensor, bindings: Bindings) -> Dims:
    return tuple(evaluate(dim, bindings) for dim in tensor.shape)


def _check_value(value: Any, hints: Bindings) -> None:
    require(isinstance(value, (torch.Tensor, *NUMBERS)), f"it takes or gives a {type(value).__name__}")
    if isinstance(value, torch.Tensor):
        require(value.device.type == "cpu", f"a tensor is on {value.device}")
        require(value.layout == torch.strided and not value.is_nested, "a tensor is not strided")
        require(value.dtype in DATA_TYPES, f"a tensor is {value.dtype}")
        require(not value.is_neg() and not value._is_zerotensor(), "a tensor's memory does not hold its values")
        require(not is_empty(value), "a tensor is empty")
    require(symbols_in(value) <= hints.keys(), "a size or a number depends on data")
