"""Compiles an outline, for given input dims, into an executable. This module imports the whole compiler."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext

from dnnl_runtime.api import Engine
from dnnl_runtime.dispatch import verbose
from dnnl_runtime.dispatch.background import compiling_on_all_cores
from dnnl_runtime.graph.backends.constants import Constants, Derived
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.partitions.assembly import Assembly
from dnnl_runtime.graph.partitions.partition import partition_of
from dnnl_runtime.graph.partitions.partitioning import divided
from dnnl_runtime.graph.running.executable import Executable, Piece, Settings
from dnnl_runtime.graph.sizes.layouts import Dims


def planned(outline: Outline, dims: Mapping[str, Dims], settings: Settings, derived: Derived) -> Executable:
    outline = outline.for_dims(dims)
    dag, inputs, outputs, state = outline.dag, outline.inputs, outline.outputs, outline.state
    # The verbose log's creation times must include compiling, so nothing is compiled in the background then.
    with nullcontext() if "profile_create" in verbose.events else compiling_on_all_cores():
        pieces = list(_pieces(dag, outline, settings, derived))
    kept = [*state.read.items(), *state.written.items()] if state else []
    ports = {t.id: t.layout for t in (*inputs.values(), *outputs.values(), *(tensor for _, tensor in kept))}
    names = [*inputs, *outputs, *(f"state{number}" for number, _ in kept)]
    built, extents = [(piece.built, piece.ports) for piece in pieces], [n for each in dims.values() for n in each]
    assembly = Assembly(settings.engine, built, ports, names, extents)
    if settings.fallback and not settings.engine.is_host:
        _announce_fallbacks(pieces, settings.engine)
    return Executable(inputs, outputs, outline.complaints or {}, outline.overwritten or {}, state, assembly, pieces)


def _pieces(dag: Dag, outline: Outline, settings: Settings, derived: Derived) -> Iterator[Piece]:
    engine, numerics = settings.engine, settings.numerics
    fpmath = numerics.fpmath or outline.fpmath
    assignments = [each for each in divided(dag, engine.kind, fpmath, settings.policy) if each.dag.ops[0].kind != "End"]
    backend_of = {op: each.supporter().name for each in assignments for op in each.dag.ops}
    tensors = {tensor.id: tensor for tensor in dag.inputs}
    expected = {outline.inputs[name].id: size for name, size in (settings.magnitudes or {}).items()}
    for each in assignments:
        inputs = [tensors[port.id] for port in each.dag.inputs]
        # A backend may choose the layout of a tensor that only it will read.
        outputs = [
            port.replace(layout_type="any" if readers == {each.supporter().name} else "strided")
            for port in each.outputs
            for readers in [{backend_of.get(reader) for reader in dag.consumers(port)}]
        ]
        arrays = {tensor.id: outline.constants[tensor.id] for tensor in inputs if tensor.is_constant}
        constants = Constants(arrays, engine, derived, are_private=outline.has_private_constants)
        plan, results = each.plan(
            inputs,
            outputs,
            engine,
            fallback=settings.fallback,
            blocked_layouts=settings.blocked_layouts,
            scalars=constants.scalars(),
            deterministic=numerics.deterministic,
            precision=numerics.precision,
            magnitudes=expected | constants.magnitudes() if numerics.precision else {},
        )
        tensors |= {id: tensor.replace(property_type="variable") for id, tensor in results.items()}
        ports = {tensor.id: tensor.layout for tensor in (*inputs, *results.values()) if tensor.id not in constants}
        yield Piece(partition_of(each), plan.build(constants), ports)


def _announce_fallbacks(pieces: Sequence[Piece], engine: Engine) -> None:
    steps = [step for piece in pieces for step in (*piece.built.preparation, *piece.built.steps)]
    if moved := [step.name for step in steps if step.pd and step.engine is not engine]:
        message = f"{engine} has no implementation for {', '.join(moved)}, which will run on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
