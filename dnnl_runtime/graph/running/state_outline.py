"""Builds the graph for calls with a state, whose tensors have the state's layouts and grow in place."""

from __future__ import annotations

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.overwriting import overwriting
from dnnl_runtime.graph.building.splicing import Splicer
from dnnl_runtime.graph.building.state_ports import StatePorts
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.schemas.base import inverse, permuted
from dnnl_runtime.graph.running.pairing import StateForm, families_of
from dnnl_runtime.graph.sizes.symbols import identity, same


def with_state(outline: Outline, form: StateForm, engine: Engine) -> Outline:
    """Turn the paired inputs and outputs into state ports. All dims must be known, at least as symbols."""
    splicer, inputs, outputs = Splicer(outline), dict(outline.inputs), dict(outline.outputs)
    dims, changed = [], dict[str, str]()
    for pair in form.pairs:
        old, new, order = inputs[pair.input], outputs.pop(pair.output), pair.order
        is_moved = order != tuple(range(len(order)))
        if is_moved:
            inputs[pair.input] = splicer.new_tensor(pair.dtype, permuted(old.shape, order))
            splicer.add("StaticTranspose", [inputs[pair.input]], old, pair.input, order=inverse(order))
        if _leaves_alone(outline.dag, old, new):
            dims.append(old.shape)
            continue
        pair.check_result(new.shape, new.dtype)
        dims.append(new.shape)
        outputs[pair.output] = splicer.tensor(splicer.read(new).transpose(order), pair.output)
        changed[pair.output] = pair.input
    outline = overwriting(splicer.finished(outputs)._replace(inputs=inputs), changed, engine)

    inputs, outputs = dict(outline.inputs), dict(outline.outputs)
    read = {n: tensor for n, pair in enumerate(form.pairs) if outline.dag.consumers(tensor := inputs.pop(pair.input))}
    written = {n: outputs.pop(pair.output) for n, pair in enumerate(form.pairs) if pair.output in changed}
    in_place = frozenset(n for n in written if form.pairs[n].output in (outline.overwritten or ()))
    families = families_of(form.pairs, list(map(identity, dims)))
    by_family = tuple(dict(zip(families, dims, strict=True)).values())
    ports = StatePorts(read, written, in_place, families, by_family)
    return outline._replace(inputs=inputs, outputs=outputs, overwritten=None, state=ports)


def _leaves_alone(dag: Dag, old: LogicalTensor, new: LogicalTensor) -> bool:
    """Whether the output leaves the state unchanged.

    That is so for a copy of the input, and for an empty placeholder, as a merged decoder gives for the encoder's keys.
    """
    op = dag.producer(new)
    is_copy = op and op.kind == "Reorder" and op.inputs[0].id == old.id and old.dtype == new.dtype
    return bool(is_copy) or (bool(new.shape) and same(new.shape[0], 0) and all(old.shape))
