"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from dnnl_runtime.errors import Unimplemented, check, choose
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.algorithms import as_f64
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.post_ops import EltwiseOp
from dnnl_runtime.problems.shapes import Dims, check_dims

GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
DIRECTIONS = ("left2right", "right2left", "bidirectional_concat", "bidirectional_sum")
ACTIVATIONS = ("relu", "tanh", "logistic")
STATES = ("src_layer", "src_iter", "dst_layer", "dst_iter")
"""The tensors that hold h. Those of an integer type share the scale and the zero point of src_layer."""
_LSTM_ONLY = ("src_iter_c", "dst_iter_c", "weights_peephole", "weights_projection")
_FUNCTIONS: dict[str, tuple[float, ...]] = {
    "elu": (1,),
    "hardsigmoid": (1 / 6, 1 / 2),
    "linear": (1, 0),
    "logistic": (),
    "relu": (0,),
    "scaled_tanh": (1, 1),
    "soft_relu": (1,),
    "softsign": (),
    "tanh": (),
    "thresholded_relu": (1,),
}
"""The activations that a cell may use, each with the defaults of its alpha and beta, if it has them."""


class CellActivation(NamedTuple):
    """An activation inside a recurrent cell: an eltwise algorithm, or one of three others.

    "scaled_tanh" is alpha * tanh(beta * x), "softsign" is x / (1 + |x|), and "thresholded_relu" is x where x > alpha
    and 0 elsewhere.
    """

    name: str
    alpha: float = 0.0
    beta: float = 0.0

    @staticmethod
    def of(given: Any) -> CellActivation:
        """Parse a name, or a tuple of a name and its parameters, such as ("elu", 0.5)."""
        name, *stated = given if isinstance(given, tuple | list) and given else [given]
        defaults = _FUNCTIONS[name := choose("an activation", name, _FUNCTIONS)]
        numbers = [as_f64(f"a parameter of {name}", each) for each in (*stated, *defaults[len(stated) :])]
        check(not any(numbers[len(defaults) :]), f"the activation {given!r} takes {len(defaults)} parameters")
        return CellActivation(name, *numbers[: len(defaults)])


@dataclass(frozen=True, kw_only=True)
class RnnPass(Problem):
    """The base class of the forward and backward passes of recurrent layers.

    Each direction is a separate stack of layers, and the two are joined only after the last layer.

    The workspace is f32, or f64 for f64 data, with the dims [layers, directions, steps + 1, batch, states_width]. It
    holds the states before each step and after the last, in the order in which the direction takes its steps. The last
    axis has h, followed by c for an LSTM.
    """

    takes_post_ops = False

    cell: str
    direction: str
    activation: EltwiseOp | None
    """The activation of a vanilla RNN, or None for other cells."""
    src_layer: MemoryDesc
    attention: MemoryDesc | None
    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    weights_peephole: MemoryDesc | None
    weights_projection: MemoryDesc | None
    bias: MemoryDesc | None
    workspace: MemoryDesc | None = None
    # The fields below are not in the repr, which is the key in tuning registries.
    lengths: MemoryDesc | None = field(default=None, repr=False)
    """The length of each sequence. After its end, a sequence keeps its states and outputs zeros."""
    activations: tuple[CellActivation, ...] = field(default=(), repr=False)
    """Activations that replace the defaults, in the order of `functions`."""
    clip: float = field(default=0.0, repr=False)
    """If not 0, each gate's pre-activation is clamped to [-clip, clip]."""
    couples_gates: bool = field(default=False, repr=False)
    """Whether an LSTM's forget gate is 1 minus its input gate."""

    def validate(self) -> None:
        for name, rank in (("src_layer", 3), ("weights_layer", 5), ("weights_iter", 5), ("weights_projection", 4)):
            if desc := self.tensors.get(name):
                check(desc.ndims == rank, f"{name} has dims {desc.dims}, expected {rank} axes")
                check(desc.size or name == "src_layer", f"{name} have dims {desc.dims}, and must not be empty")
                is_open = desc.dims[2] == RUNTIME_DIM if name == "src_layer" else desc.is_runtime
                check(not is_open, f"{name} is {desc}, but only the steps and the batch may be left to the execution")
        expected = self.expected_dims()
        for name, desc in self.tensors.items():
            check_dims(name, desc, expected[name.removeprefix("diff_")])
            check(self.cell == "lstm" or name not in _LSTM_ONLY, f"{self.cell} takes no {name}")
        takes_attention = self.cell.endswith("augru")
        check(
            takes_attention == bool(self.attention),
            f"{self.cell} {'needs' if takes_attention else 'takes no'} attention",
        )
        if takes_attention:
            check(
                (self.layers, self.direction) == (1, "left2right"), f"{self.cell} needs one layer, from left to right"
            )
        inputs, state = self.src_layer.dims[2], self.state
        check(
            self.layers == 1 or inputs == state,
            f"stacked layers need inputs as wide as the state, {state}, not {inputs}",
        )
        if self.steps not in (0, 1) or "gru" in self.cell or self.lengths:
            check(
                self.first_state == state,
                f"weights_iter take states of {self.first_state}, but each step gives {state}",
            )
        if self.attrs.rounding == "stochastic":
            raise Unimplemented("recurrent layers take no stochastic rounding")
        self._validate_variants()

    def _validate_variants(self) -> None:
        count = len(self._usual_functions)
        check(len(self.activations) in (0, count), f"{self.cell} takes {count} activations, got {self.activations}")
        check(self.clip >= 0, f"clip is {self.clip}, expected more than 0")
        check(self.cell == "lstm" or not self.couples_gates, f"{self.cell} has no gates to couple")
        check(not self.lengths or self.lengths.dtype == "s32", f"lengths is {self.lengths}, expected s32")
        is_open = any(desc.is_runtime for desc in self.tensors.values())
        if self.workspace and (uses := [*self._variants, *["runtime dims"] * is_open]):
            raise Unimplemented(f"recurrent layers with {' and '.join(uses)} are for inference")

    @property
    def _variants(self) -> list[str]:
        uses = {"lengths": self.lengths, "activations": self.activations, "a clip": self.clip}
        return [what for what, is_used in (uses | {"coupled gates": self.couples_gates}).items() if is_used]

    @property
    def additions(self) -> dict[str, int]:
        return super().additions | {f"{what} in {self.kind}": 3 for what in self._variants}

    def expected_dims(self) -> dict[str, Dims]:
        stack, gates, hidden = (self.layers, self.directions), self.gates, self.hidden
        sequence, joined = (self.steps, self.batch), self.directions if self.direction.endswith("concat") else 1
        return {
            "src_layer": self.src_layer.dims,
            "src_iter": (*stack, self.batch, self.first_state),
            "src_iter_c": (*stack, self.batch, hidden),
            "attention": (*sequence, 1),
            "weights_layer": (*stack, self.src_layer.dims[2], gates, hidden),
            "weights_iter": (*stack, self.first_state, gates, hidden),
            "weights_peephole": (*stack, 3, hidden),
            "weights_projection": (*stack, hidden, self.state),
            "bias": (*stack, gates + self.is_linear_before_reset, hidden),
            "dst_layer": (*sequence, joined * self.state),
            "dst_iter": (*stack, self.batch, self.state),
            "dst_iter_c": (*stack, self.batch, hidden),
            "workspace": (*stack, self.steps + 1, self.batch, self.states_width),
            "lengths": (self.batch,),
        }

    @property
    def layers(self) -> int:
        return self.weights_layer.dims[0]

    @property
    def directions(self) -> int:
        return 2 if self.direction.startswith("bidirectional") else 1

    @property
    def steps(self) -> int:
        return self.src_layer.dims[0]

    @property
    def batch(self) -> int:
        return self.src_layer.dims[1]

    @property
    def hidden(self) -> int:
        """The width of a gate, and of c."""
        return self.weights_layer.dims[4]

    @property
    def state(self) -> int:
        """The width of the h that a step produces."""
        return self.weights_projection.dims[3] if self.weights_projection else self.hidden

    @property
    def first_state(self) -> int:
        """The width of the h that a step reads. It can differ from `state` only if there is a single step."""
        return self.weights_iter.dims[2]

    @property
    def c_offset(self) -> int:
        """Where c starts on the last axis of the workspace."""
        return max(self.state, self.first_state)

    @property
    def states_width(self) -> int:
        """The size of the workspace's last axis, which holds h and c side by side."""
        return self.c_offset + self.hidden * (self.cell == "lstm")

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def functions(self) -> tuple[CellActivation, ...]:
        """The cell's activations: that of the gates, that of the candidate, and for an LSTM that of c.

        A vanilla RNN has only one.
        """
        return self.activations or self._usual_functions

    @property
    def _usual_functions(self) -> tuple[CellActivation, ...]:
        if self.activation:
            return (CellActivation(self.activation.algorithm, self.activation.alpha, self.activation.beta),)
        return CellActivation("logistic"), *[CellActivation("tanh")] * (1 + (self.cell == "lstm"))

    @property
    def resets_first(self) -> bool:
        """Whether the reset gate multiplies the old h before the candidate's matmul, as in a plain GRU."""
        return "gru" in self.cell and not self.is_linear_before_reset

    @property
    def is_linear_before_reset(self) -> bool:
        return self.cell.startswith("lbr")

    def runs_backwards(self, direction: int) -> bool:
        return direction == 1 or self.direction == "right2left"

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        return "abx"

    @property
    def flops(self) -> int:
        weights = (self.weights_layer, self.weights_iter, self.weights_projection)
        return 2 * self.steps * self.batch * sum(desc.size for desc in weights if desc)


@dataclass(frozen=True, kw_only=True)
class Rnn(RnnPass):
    """A forward recurrent layer. If src_layer is an integer, each new h is rounded to its type before it is reused."""

    kind = "rnn"
    outputs = ("dst_layer", "dst_iter", "dst_iter_c", "workspace")
    takes_scales = ("src_layer", "weights_layer", "weights_iter", "weights_projection")
    takes_zero_points = ("src_layer",)
    allows_runtime_dims, has_runtime_dims_since = True, 3

    src_iter: MemoryDesc | None
    src_iter_c: MemoryDesc | None
    dst_layer: MemoryDesc
    dst_iter: MemoryDesc | None
    dst_iter_c: MemoryDesc | None
    prop_kind: str

    def validate(self) -> None:
        super().validate()
        dtype = self.src_layer.dtype
        check(dtype.is_float or dtype in ("s8", "u8"), f"src_layer is {dtype}, expected a float type, s8 or u8")
        for name in self.tensors.keys() & STATES:
            own = self.tensors[name].dtype
            check(
                own.is_float or own == dtype, f"{name} is {own}, and an integer state must have the type of src_layer"
            )
        for quant in (self.attrs.scale("src_layer"), self.attrs.zero_point("src_layer")):
            check(not quant or not (quant.mask or dtype.is_float), "src_layer takes one scale, and only as integers")
        if self.workspace and not all(desc.dtype.is_float for desc in self.tensors.values()):
            raise Unimplemented("integer recurrent layers are for inference")


@dataclass(frozen=True, kw_only=True)
class RnnBackward(RnnPass, Backward):
    """The backward pass. Gradients of weights and bias are added to their memories, unless `overwrites` is set."""

    kind = "rnn_backward"
    accumulated: ClassVar[tuple[str, ...]] = (
        "diff_weights_layer",
        "diff_weights_iter",
        "diff_weights_peephole",
        "diff_weights_projection",
        "diff_bias",
    )
    outputs = ("diff_src_layer", "diff_src_iter", "diff_src_iter_c", "diff_attention", *accumulated)
    unused = ("src_iter", "src_iter_c", "dst_layer", "dst_iter", "dst_iter_c")

    diff_dst_layer: MemoryDesc
    diff_dst_iter: MemoryDesc | None
    diff_dst_iter_c: MemoryDesc | None
    diff_src_layer: MemoryDesc
    diff_src_iter: MemoryDesc | None
    diff_src_iter_c: MemoryDesc | None
    diff_attention: MemoryDesc | None
    diff_weights_layer: MemoryDesc
    diff_weights_iter: MemoryDesc
    diff_weights_peephole: MemoryDesc | None
    diff_weights_projection: MemoryDesc | None
    diff_bias: MemoryDesc | None
    overwrites: bool

    @property
    def updated_names(self) -> tuple[str, ...]:
        return () if self.overwrites else tuple(name for name in self.accumulated if name in self.tensors)

    @property
    def flops(self) -> int:
        return 2 * super().flops
