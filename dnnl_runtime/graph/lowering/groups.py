"""Lowering the groups of a partition, one after another."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dnnl_runtime.api import PrimitiveDesc
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.grouping.chains import Chain, chains
from dnnl_runtime.graph.grouping.formulas import FormulaGroup
from dnnl_runtime.graph.grouping.narrowing import Narrowing
from dnnl_runtime.graph.lowering.builder import InstructionList
from dnnl_runtime.graph.lowering.choosing import rivals_of
from dnnl_runtime.graph.lowering.formulas import FormulaWriter
from dnnl_runtime.graph.lowering.kinds import LOWERINGS
from dnnl_runtime.graph.lowering.orders import wanted_order
from dnnl_runtime.graph.lowering.requests import ExpressionRefused
from dnnl_runtime.graph.lowering.site import Site
from dnnl_runtime.graph.lowering.tables import is_stand_in, packed_copy
from dnnl_runtime.graph.program.instructions import Instruction
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.symbols import is_symbolic


def lowered(
    builder: InstructionList, subgraph: Subgraph, dag: Dag, groups: Sequence[Chain | FormulaGroup], types: Narrowing
) -> dict[int, BufferView]:
    """Lower all groups, and return the tensors that they store, by id."""
    lowerer = _Lowerer(builder, subgraph, dag, types)
    lookups = []
    for group in groups:
        first = len(builder.instructions)
        lowerer.group(group)
        if any(op.kind == "Gather" for op in group.ops):
            lookups.append((group, builder.instructions[first:]))
    for group, instructions in lookups:
        lowerer.share_tables(group, instructions)
    return lowerer.values


class _Lowerer:
    def __init__(self, builder: InstructionList, subgraph: Subgraph, dag: Dag, types: Narrowing) -> None:
        self._builder, self._types = builder, types
        self._wanted = partial(wanted_order, dag, {tensor.id: tensor for tensor in subgraph.outputs})
        self._rivals: dict[str, set[str]] = {}
        self.values = {tensor.id: builder.input(tensor) for tensor in subgraph.inputs}

    def group(self, group: Chain | FormulaGroup) -> None:
        if isinstance(group, Chain):
            self.chain(group)
        else:
            self.formula(group)

    def share_tables(self, lookup: Chain | FormulaGroup, instructions: Sequence[Instruction]) -> None:
        """Lower a lookup again to read a product's packed copy of its table, so tied embeddings are stored once."""
        builder, values, old = self._builder, self.values, [each for each in instructions if not each.is_constant]
        tables = [op.inputs[0].id for op in lookup.ops if op.kind == "Gather" and op.inputs[0].id in values]
        packed = {id: view for id in tables if (view := packed_copy(builder.instructions, builder.copies, values[id]))}
        if not packed or len(old) != 1:
            return
        first, self.values = len(builder.instructions), values | packed
        with suppress(Unimplemented):
            self.group(lookup)
        self.values, new = values, [each for each in builder.instructions[first:] if not each.is_constant]
        if len(new) == 1 and is_stand_in(new[0], old[0]):
            stand_in = replace(new[0], writes=old[0].writes)
            instructions = [stand_in if each is old[0] else each for each in builder.instructions if each is not new[0]]
            builder.instructions = sorted(instructions, key=lambda each: not each.is_constant)

    def chain(self, chain: Chain) -> None:
        site = Site(self._builder, chain, self.values, self._types, self._wanted)
        try:
            with chain.head.named_in_errors():
                self.values |= site.as_outputs(LOWERINGS[chain.head.kind](site))
        except ExpressionRefused:
            plain = replace(chain, links=list(itertools.takewhile(lambda link: isinstance(link, Op), chain.links)))
            self.chain(plain)
            self.formula(FormulaGroup(0, False, [chain.result], 0, chain.post_ops[len(plain.links) :]))

    def formula(self, formula: FormulaGroup) -> None:
        """Lower to one fused primitive, or to plain primitives if it is a single op or no plugin takes it."""
        with formula.ops[-1].named_in_errors():
            writer = FormulaWriter(self._builder, formula, self.values, self._types)
        if _is_one_primitive(writer):
            self._plainly(formula)
            return
        try:
            pd, results = self._builder.run_as_told(writer.request(self._wanted))
        except Unimplemented:
            self._plainly(formula)
            return
        if not self._goes_to_a_rival(formula, pd):
            self.values |= {tensor.id: results[f"dsts[{n}]"] for n, tensor in enumerate(formula.results)}

    def _plainly(self, formula: FormulaGroup) -> None:
        stored, position = {tensor.id for tensor in formula.results}, {op: n for n, op in enumerate(formula.ops)}
        found = (
            chains(Dag(formula.ops), formula.ops, stored, with_expressions=False)
            if formula.ops[1:]
            else [Chain(formula.ops[0])]
        )
        for chain in sorted(found, key=lambda each: position[each.ops[-1]]):
            self.chain(chain)

    def _goes_to_a_rival(self, formula: FormulaGroup, pd: PrimitiveDesc) -> bool:
        """Whether a higher-ranked plugin takes some of the ops. If so, they have been lowered as plain primitives."""
        if pd.impl not in self._rivals:
            self._rivals[pd.impl] = rivals_of(pd)
        if not (rivals := self._rivals[pd.impl]):
            return False
        first = len(self._builder.instructions)
        try:
            self._plainly(formula)
        except Unimplemented:
            return False
        return any(each.step.impl in rivals for each in self._builder.instructions[first:])


def _is_one_primitive(writer: FormulaWriter) -> bool:
    """Whether one plain primitive will do. Those that pad, slice or count need known sizes; a formula does not."""
    if len(ops := [op for op in writer.ops if op.kind != "Reorder"]) != 1:
        return not ops
    sizes = (*ops[0].outputs[0].shape, *(dim for t in ops[0].inputs for dim in t.shape), ops[0].attrs.get("value"))
    return ops[0].kind not in ("GenIndex", "Pad", "Size", "Slice") or not is_symbolic(
        *sizes, *ops[0].attrs.get("starts", ())
    )
