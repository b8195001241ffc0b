"""Writes and reads the ops and constants of a graph in a saved file."""

from __future__ import annotations

from dnnl_runtime.archive import Archive, ArchiveWriter
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.definition import serialization
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor


def write_outline(writer: ArchiveWriter, outline: Outline) -> int:
    """Write the outline, and return the number of its blob."""
    source = {
        "ops": serialization.dump(outline.dag, "cpu", outline.fpmath),
        "inputs": {name: [tensor.id, tensor.dtype, tensor.pattern] for name, tensor in outline.inputs.items()},
        "outputs": {name: tensor.id for name, tensor in outline.outputs.items()},
        "constants": [[id, writer.add_array(array)] for id, array in outline.constants.items()],
    }
    return writer.add_json(source)


def read_outline(archive: Archive, number: int) -> Outline:
    source = archive.json(number)
    stored = serialization.load(source["ops"])
    dag = Dag(stored.ops)
    inputs = {name: LogicalTensor(*each) for name, each in source["inputs"].items()}
    outputs = {name: dag.tensors[id] for name, id in source["outputs"].items()}
    constants = {id: archive.array(described) for id, described in source["constants"]}
    return Outline(dag, inputs, outputs, constants, stored.fpmath, has_private_constants=True)
