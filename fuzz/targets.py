"""What each parser must do with any bytes, and valid inputs to start from. It may raise `dnnl.Error`, and no other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.graph import Graph
from fuzz import commands


class Target(NamedTuple):
    parse: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    is_json: bool = True


def parse_tag(data: bytes) -> None:
    """The first byte is the rank."""
    desc = MemoryDesc((3,) * (sum(data[:1]) % 14), "f32", data[1:].decode(errors="surrogateescape"))
    assert MemoryDesc(desc.dims, "f32", desc.tag) == desc


def tags() -> list[bytes]:
    return [b"\4aBcd8b", b"\4nChw16c", b"\5gOIhw4i16o4i", b"\3axb", b"\2any", b"\4OhwI24o", b"\5ldigo"]


def parse_descriptor(data: bytes) -> None:
    desc = MemoryDesc.deserialize(data)
    assert MemoryDesc.deserialize(desc.serialize()) == desc, repr(desc)
    if desc.nbytes > 0:  # What a buffer is checked against must hold every element.
        assert desc.offset([extent - 1 for extent in desc.padded_dims]) < desc.offset0 + desc.span


def descriptors() -> list[bytes]:
    view = MemoryDesc((2, 17, 5), "s4", "aBc8b").submemory((1, 8, 4), (1, 8, 0))
    others = [MemoryDesc((RUNTIME_DIM, 3)), MemoryDesc((2, 3), strides=(7, 0)), MemoryDesc((4,), "f16", "any")]
    return [desc.serialize() for desc in (view, *others)]


def parse_graph(data: bytes) -> None:
    graph = Graph.from_json(data, "cpu")
    assert len(Graph.from_json(graph.to_json()).ops) >= len(graph.ops)


def graphs() -> list[bytes]:
    window = {"strides": (1, 1), "pads_begin": (1, 1), "pads_end": (1, 1), "dilations": (1, 1)}
    ops: list[tuple[str, int, dict[str, Any]]] = [
        ("Convolution", 2, window),
        ("ConvTranspose", 2, window),
        ("MaxPool", 1, window | {"kernel": (2, 2)}),
        ("MatMul", 2, {"transpose_b": True}),
        ("Concat", 2, {"axis": 1}),
        ("Clamp", 1, {"min": 0.0, "max": 6.0}),
        ("ReduceSum", 1, {"axes": (1,)}),
        ("LayerNorm", 1, {"use_affine": False, "keep_stats": False}),
        ("Interpolate", 1, {"mode": "nearest", "scales": (2.0, 2.0)}),
        ("StaticReshape", 1, {"shape": (0, -1), "special_zero": True}),
        ("StaticTranspose", 1, {"order": (0, 2, 1, 3)}),
        ("Quantize", 1, {"scales": (0.5,), "zps": (1,), "dtype": "s8"}),
    ]
    texts = []
    for number, (kind, arity, attrs) in enumerate(ops):
        graph = Graph()
        inputs = [graph.input("x", (None if number % 2 else 4, 4, 4, 4)), graph.constant(np.ones((4,) * 4, "f"))]
        graph.output("y", graph.op(kind, *inputs[:arity], **attrs))
        texts.append(graph.to_json().encode())
    return texts


TARGETS = {
    "tag": Target(parse_tag, tags, is_json=False),
    "descriptor": Target(parse_descriptor, descriptors),
    "graph": Target(parse_graph, graphs),
    "problem": Target(commands.parse_problem, commands.problems, is_json=False),
    "batch": Target(commands.parse_batch, commands.batches, is_json=False),
    "benchdnn": Target(commands.parse_benchdnn, commands.benchdnn_lines, is_json=False),
    "log": Target(commands.parse_log, commands.logs, is_json=False),
    "config": Target(commands.parse_config, commands.configs, is_json=False),
}
