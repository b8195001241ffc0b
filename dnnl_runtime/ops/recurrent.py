"""One layer of PyTorch's LSTM, GRU or RNN. Inputs are [steps, batch, features], and weights have PyTorch's layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.ops.operands import Array, Tensor, as_array, given_arrays
from dnnl_runtime.ops.recipe import Describe, run_all

# For each gate in oneDNN's order, its index in PyTorch's order.
_GATE_ORDER = {"lstm": [0, 1, 2, 3], "lbr_gru": [1, 0, 2], "vanilla_rnn": [0]}


def lstm(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    *,
    engine: EngineLike = "cpu",
) -> tuple[Array, Array, Array]:
    """Run one LSTM layer over x [steps, batch, features], with PyTorch's weights.

    Returns the output of every step, and the final h and c. States are [batch, hidden].
    """
    y, h, c = _layer("lstm", x, (w_ih, w_hh), (b_ih, b_hh), given_arrays(src_iter=h0, src_iter_c=c0), engine)
    return y, h, c


def gru(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    h0: Tensor | None = None,
    *,
    engine: EngineLike = "cpu",
) -> tuple[Array, Array]:
    """Run one GRU layer over x [steps, batch, features], with PyTorch's weights.

    Returns the output of every step, and the final h. States are [batch, hidden].
    """
    y, h = _layer("lbr_gru", x, (w_ih, w_hh), (b_ih, b_hh), given_arrays(src_iter=h0), engine)
    return y, h


def rnn(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    h0: Tensor | None = None,
    nonlinearity: str = "tanh",
    *,
    engine: EngineLike = "cpu",
) -> tuple[Array, Array]:
    """Run one Elman RNN layer over x [steps, batch, features], with PyTorch's weights.

    Returns the output of every step, and the final h. States are [batch, hidden].
    """
    y, h = _layer(
        "vanilla_rnn", x, (w_ih, w_hh), (b_ih, b_hh), given_arrays(src_iter=h0), engine, activation=nonlinearity
    )
    return y, h


def _layer(
    cell: str,
    x: Tensor,
    weights: tuple[Tensor, Tensor],
    biases: tuple[Tensor | None, Tensor | None],
    states: Mapping[str, Array],
    engine: EngineLike,
    **keywords: Any,
) -> list[Array]:
    w_ih, w_hh = (_by_gate(cell, name, each, 2) for name, each in zip(("w_ih", "w_hh"), weights, strict=True))
    arrays = {"weights_layer": np.moveaxis(w_ih, -1, 0), "weights_iter": np.moveaxis(w_hh, -1, 0), **states}
    if any(each is not None for each in biases):
        zeros = np.zeros(w_ih.shape[:2], np.float32)
        b_ih, b_hh = (
            zeros if b is None else _by_gate(cell, name, b, 1) for name, b in zip(("b_ih", "b_hh"), biases, strict=True)
        )
        check(b_ih.shape == b_hh.shape, f"b_ih has {b_ih.size} elements and b_hh {b_hh.size}")
        joined = b_ih + b_hh.astype(np.float64 if b_hh.dtype == np.float64 else np.float32)
        arrays["bias"] = np.stack([*joined[:2], b_ih[2], b_hh[2]]) if cell == "lbr_gru" else joined
    stacked = {"src_layer": as_array("x", x)} | {name: array[np.newaxis, np.newaxis] for name, array in arrays.items()}
    y, *last = run_all(_describe, engine, stacked, (), None, {"cell": cell, **keywords})
    return [y, *(state[0, 0] for state in last)]


def _by_gate(cell: str, name: str, tensor: Tensor, rank: int) -> Array:
    array, order = as_array(name, tensor), _GATE_ORDER[cell]
    check(
        array.ndim == rank and not len(array) % len(order),
        f"{name} has shape {array.shape}, expected {len(order)} gates on the first of {rank} axes",
    )
    gates = array.reshape(len(order), len(array) // len(order), *array.shape[1:])
    return gates if order == sorted(order) else gates[order]


def _describe(engine: Engine, cell: str, **keywords: Any) -> PrimitiveDesc:
    src = keywords["src_layer"]
    check(src.ndims == 3, f"x has shape {src.dims}, expected steps, batch and features")
    last = MemoryDesc((1, 1, src.dims[1], keywords["weights_layer"].dims[4]), src.dtype)
    function: Describe = getattr(api, f"{cell}_forward")
    return function(engine, dst_iter=last, dst_iter_c=last if cell == "lstm" else None, **keywords)
