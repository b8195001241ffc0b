"""Recurrent layers. The cells differ only in which of the tensors they take, so their functions share one body."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack, cast

from dnnl_runtime import post
from dnnl_runtime.api.descriptors.common import (
    Describe,
    check_hint,
    describe,
    descriptor,
    forward,
    gradient_descs,
    inferred,
)
from dnnl_runtime.api.descriptors.options import Options, flag
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc, problem_of
from dnnl_runtime.errors import Unimplemented, check, choose, suggest
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems import Rnn, RnnBackward, RnnPass
from dnnl_runtime.problems.algorithms import as_f64
from dnnl_runtime.problems.rnn import ACTIVATIONS, DIRECTIONS, CellActivation

_GRADIENTS = [field.name for field in dataclasses.fields(RnnBackward) if field.name.startswith("diff_")]


def _forward_of(cell: str) -> Describe:
    def function(
        engine: EngineLike,
        src_layer: MemoryDesc,
        weights_layer: MemoryDesc,
        weights_iter: MemoryDesc,
        bias: MemoryDesc | None = None,
        dst_layer: MemoryDesc | None = None,
        *,
        src_iter: MemoryDesc | None = None,
        src_iter_c: MemoryDesc | None = None,
        dst_iter: MemoryDesc | None = None,
        dst_iter_c: MemoryDesc | None = None,
        weights_peephole: MemoryDesc | None = None,
        weights_projection: MemoryDesc | None = None,
        attention: MemoryDesc | None = None,
        lengths: MemoryDesc | None = None,
        direction: str = "left2right",
        activation: str | None = None,
        alpha: float = 0.0,
        activations: Sequence[str | tuple[Any, ...]] = (),
        clip: float | None = None,
        couples_gates: bool = False,
        prop_kind: str = "forward_inference",
        **options: Unpack[Options],
    ) -> PrimitiveDesc:
        """Describe a recurrent layer, or a stack of them.

        Sequences are [steps, batch, width], states are [layers, directions, batch, width], and weights are [layers,
        directions, inputs, gates, hidden]. An omitted initial state is zero. A final state is written only if you pass
        its descriptor. A vanilla RNN's `activation` is "tanh", "logistic", or "relu" with slope `alpha`. Training adds
        the output `workspace`.

        Inference also allows runtime dims for the steps and the batch, the `lengths` of the sequences, other
        `activations`, a `clip` on the gates' pre-activations, and `couples_gates`, which ties an LSTM's forget gate to
        its input gate.
        """
        check(activation is None or cell == "vanilla_rnn", f"{cell} takes no activation")
        check(isinstance(activations, tuple | list), f"activations is {activations!r}, expected a list")
        check(activation is None or not activations, "give either activation or activations")
        check(clip is None or as_f64("clip", clip) > 0, f"clip is {clip}, expected more than 0")
        function = post.eltwise(choose("activation", activation or "tanh", ACTIVATIONS, "eltwise_"), alpha)
        shared: dict[str, Any] = {
            "cell": cell,
            "direction": choose("direction", direction, DIRECTIONS, "unidirectional_"),
            "activation": function if cell == "vanilla_rnn" else None,
            "src_layer": src_layer,
            "attention": attention,
            "weights_layer": weights_layer,
            "weights_iter": weights_iter,
            "weights_peephole": weights_peephole,
            "weights_projection": weights_projection,
            "bias": bias,
            "lengths": lengths,
            "activations": tuple(map(CellActivation.of, activations)),
            "clip": float(clip or 0),
            "couples_gates": couples_gates,
        }
        dims, prop_kind = _Inputs(**shared).expected_dims(), forward(prop_kind)
        is_training = prop_kind == "forward_training"
        if is_training and RUNTIME_DIM in src_layer.dims:
            raise Unimplemented("recurrent layers with runtime dims are for inference")
        problem = Rnn(
            src_iter=src_iter,
            src_iter_c=src_iter_c,
            dst_layer=dst_layer or inferred(dims["dst_layer"], src_layer.dtype),
            dst_iter=dst_iter,
            dst_iter_c=dst_iter_c,
            workspace=MemoryDesc(dims["workspace"], "f64" if src_layer.dtype == "f64" else "f32")
            if is_training
            else None,
            prop_kind=prop_kind,
            **shared,
        )
        return describe(problem, engine, options)

    function.__name__ = function.__qualname__ = f"{cell}_forward"
    return descriptor(function)


def _backward_of(cell: str) -> Describe:
    def function(
        engine: EngineLike, *, hint: PrimitiveDesc, diff_weights_overwrite: bool = False, **keywords: Any
    ) -> PrimitiveDesc:
        """Describe the gradients of the recurrent layer whose forward primitive descriptor is `hint`.

        Each gradient has the layout of its tensor, unless a keyword such as `diff_src_layer=` gives another. The
        gradients of the weights and the bias are added to what their memories hold, unless `diff_weights_overwrite` is
        set.
        """
        check_hint(hint, Rnn)
        ahead: Any = problem_of(hint)
        check(ahead.cell == cell, f"hint is that of a {ahead.cell}, not of a {cell}")
        check(ahead.workspace, "the hint has no workspace; make it with prop_kind='forward_training'")
        usual: dict[str, Any] = {field.name: getattr(ahead, field.name) for field in dataclasses.fields(RnnPass)}
        usual |= {name: hint.arguments[name] for name in usual.keys() & hint.arguments.keys()}
        usual |= {name: gradient_descs(hint).get(name) for name in _GRADIENTS}
        for name in keywords.keys() - Options.__optional_keys__:
            known = [*hint.arguments, *_GRADIENTS, *Options.__optional_keys__]
            check(name in known, f"unknown keyword {name!r}{suggest(name, known)}")
            desc = keywords.pop(name)
            is_optional = name.endswith(("_iter", "_iter_c")) and "weights" not in name
            check(
                isinstance(desc, MemoryDesc) or (desc is None and is_optional),
                f"{name} is {desc!r}, expected a MemoryDesc",
            )
            if name not in RnnBackward.unused:
                usual[name] = desc
        problem = RnnBackward(**usual, overwrites=flag("diff_weights_overwrite", diff_weights_overwrite))
        return describe(problem, engine, cast(Options, keywords))

    function.__name__ = function.__qualname__ = f"{cell}_backward"
    return function


class _Inputs(RnnPass):
    """A recurrent problem with inputs only, used to infer the dims of the outputs."""

    kind, outputs, allows_runtime_dims = "rnn", (), True


vanilla_rnn_forward, vanilla_rnn_backward = _forward_of("vanilla_rnn"), _backward_of("vanilla_rnn")
lstm_forward, lstm_backward = _forward_of("lstm"), _backward_of("lstm")
gru_forward, gru_backward = _forward_of("gru"), _backward_of("gru")
lbr_gru_forward, lbr_gru_backward = _forward_of("lbr_gru"), _backward_of("lbr_gru")
augru_forward, augru_backward = _forward_of("augru"), _backward_of("augru")
lbr_augru_forward, lbr_augru_backward = _forward_of("lbr_augru"), _backward_of("lbr_augru")
