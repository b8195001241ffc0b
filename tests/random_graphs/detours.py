"""The same model, with some of its values sent through branches, loops, sequences and sizes from data."""

import copy
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def with_detours(model, seed):
    model, rng = copy.deepcopy(model), random.Random(seed)
    graph, nodes = model.graph, list(copy.deepcopy(model.graph.node))
    numbers = {"zeros": [0], "zero": 0, "last": -1, "flat": [-1], "trips": rng.choice([1, 2, 11]), "yes": True}
    graph.initializer.extend(
        numpy_helper.from_array(np.array(each), f"detour {name}") for name, each in numbers.items()
    )
    del graph.node[:]
    graph.node.extend(_counted(graph.input[0].name, "detour count"))
    graph.node.append(helper.make_node("GreaterOrEqual", ["detour count", "detour zeros"], ["detour true"]))
    while nodes:
        kind = rng.choice([_branch, _loop, _sliced, _listed]) if rng.random() < 0.2 else None
        length = rng.randint(1, 4) if kind in (_branch, _loop) else 1
        run, nodes = nodes[:length], nodes[length:]
        names = [name for node in run for name in node.output if name]
        graph.node.extend(kind(_renamed(run, names), names) if kind else run)
    return model


def _renamed(run, names):
    for node in run:
        for side in (node.input, node.output):
            side[:] = [f"{name} inside" if name in names else name for name in side]
    return run


def _counted(name, count):
    """How many elements it has, in a way that only a kernel can tell."""
    return [
        helper.make_node("Cast", [name], [f"{count} flags"], to=TensorProto.BOOL),
        helper.make_node("Not", [f"{count} flags"], [f"{count} others"]),
        helper.make_node("Or", [f"{count} flags", f"{count} others"], [f"{count} all"]),
        helper.make_node("NonZero", [f"{count} all"], [f"{count} places"]),
        helper.make_node("Shape", [f"{count} places"], [count], start=1),
    ]


def _body(nodes, inputs, outputs):
    return helper.make_graph(
        nodes, "body", *(map(helper.make_empty_tensor_value_info, side) for side in (inputs, outputs))
    )


def _branch(run, names):
    body = _body(run, [], [f"{name} inside" for name in names])
    return [helper.make_node("If", ["detour true"], names, then_branch=body, else_branch=body)]


def _loop(run, names):
    body = _body(run, ["trip", "going"], ["going", *(f"{name} inside" for name in names)])
    loop = helper.make_node("Loop", ["detour trips", "detour yes"], [f"{name} all" for name in names], body=body)
    return [loop, *(helper.make_node("Gather", [f"{name} all", "detour last"], [name]) for name in names)]


def _sliced(run, names):
    for name in names:
        run += [
            *_counted(f"{name} inside", f"{name} count"),
            helper.make_node("Reshape", [f"{name} inside", "detour flat"], [f"{name} flat"]),
            helper.make_node("Slice", [f"{name} flat", "detour zeros", f"{name} count"], [f"{name} cut"]),
            helper.make_node("Shape", [f"{name} inside"], [f"{name} dims"]),
            helper.make_node("Reshape", [f"{name} cut", f"{name} dims"], [name], allowzero=1),
        ]
    return run


def _listed(run, names):
    for name in names:
        run.append(helper.make_node("SequenceConstruct", [f"{name} inside"] * 2, [f"{name} list"]))
        run.append(helper.make_node("SequenceAt", [f"{name} list", "detour last"], [name]))
    return run
