"""Generating the values, loads and stores of a formula as OpenCL C.

A value that is the same in all lanes stays a scalar. The mask of a vector is a vector of ints.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.extents import Reciprocal, Scalar
from dnnl_ocl.codegen.functions_f64 import BUILT_INS, EXPRESSIONS, FORMULAS
from dnnl_ocl.codegen.tensors import aligned_form
from dnnl_runtime.plugin import EltwiseOp, formula, require

TYPES = {"f32": "float", "f64": "double", "s32": "int", "s64": "long", "mask": "int"}
STORED = {**TYPES, "f16": "ushort", "u16": "ushort", "s8": "char", "u8": "uchar"}
ENABLE_F64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


class Binding(NamedTuple):
    start: str
    lanes: str = ""
    """If the variable is vectorized, a C expression for the number of lanes that are inside its extent."""
    exists: str = ""
    """If the variable may be past its extent, a C condition that it is not. Loads and stores are guarded by it."""


Spot: TypeAlias = Mapping[formula.Index, Binding]


def lane_of(node: Any, spot: Spot) -> formula.Index | None:
    return next((each for each in getattr(node, "vars", ()) if spot[each].lanes), None)


def depends_on_sizes_alone(index: formula.Int) -> bool:
    return not any(node.op in ("var", "lookup") for node in formula.walk(index))


def strides_to_align(offset: formula.Int, along: formula.Index, lanes: int) -> list[formula.Index] | None:
    """Return the runtime strides that must be multiples of `lanes` for the vectors at `offset` to be aligned.

    Return None if alignment is unlikely. Runtime strides are likely to be such multiples only if whole vectors fill
    their axis, since a dense tensor is then aligned.
    """
    factors, constant = formula.terms(offset)
    strides = [_stride_in(atom) for atom, factor in factors.items() if atom is not along and factor % lanes]
    fills_axis = isinstance(along.extent, int) and not along.extent % lanes
    if constant % lanes or None in strides or (strides and not fills_axis):
        return None
    return [stride for stride in strides if stride]


def _stride_in(atom: formula.Index) -> formula.Index | None:
    factors = [each for each in (atom.args if atom.op == "product" else [atom]) if isinstance(each, formula.Index)]
    return next((each for each in factors if each.op == "size" and each.data.field == "strides"), None)


class Values(formula.Evaluator[Binding]):
    def __init__(self, stage: formula.Stage | None, lanes: int, *, is_wide: bool, aligned: bool) -> None:
        """Without a stage, only formulas whose leaves are C expressions can be emitted."""
        super().__init__()
        self.lanes, self._is_wide, self._aligned = lanes, is_wide, aligned
        self._buffers, self._sizes, self._local = (
            (stage.buffers, stage.sizes, list(stage.local)) if stage else ([], [], [])
        )
        self._counter = itertools.count()
        self.lines: list[str] = []
        self.aligned_buffers: dict[formula.Buffer, None] = {}
        self.aligned_strides: dict[formula.Index, None] = {}
        self.numbers: list[Scalar] = [formula.size(*size) for size in self._sizes]
        """The kernel's arguments after its pointers."""
        self.scattered: dict[tuple[str, str], None] = {}
        """The address spaces and types that need kernels/include/lanes.cl."""

    # Text

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._counter)}"

    def let(self, type: str, expression: str) -> str:
        name = self.fresh("v")
        self.lines.append(f"const {type} {name} = {expression};")
        return name

    @contextlib.contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.lines.append(f"{head} {{")
        yield
        self.lines.append("}")

    def wide(self, type: str, is_vector: bool) -> str:
        return f"{type}{self.lanes}" if is_vector else type

    @property
    def index_type(self) -> str:
        return "long" if self._is_wide else "int"

    def divisor(self, index: formula.Int) -> str | None:
        """Return the divisor and reciprocal arguments of `quotient_by`, or None if plain division must be used.

        They exist only for 32-bit indices, and for a divisor that depends on runtime dims alone.
        """
        if isinstance(index, int) or self._is_wide or not depends_on_sizes_alone(index):
            return None
        self.numbers += [each for each in (index, Reciprocal(index)) if each not in self.numbers]
        return f"size{self.numbers.index(index)}, size{self.numbers.index(Reciprocal(index))}"

    # Values

    def compute(self, node: formula.Node, spot: Spot) -> str:
        is_vector = lane_of(node, spot) is not None
        if isinstance(node, formula.Index):
            return self._index(node, spot, is_vector)
        if node.op == "constant":
            return literal(node.data, node.kind)
        if (node.op, node.kind) == ("function", "f64") and (spelled_out := FORMULAS.get(node.data.algorithm)):
            return self.operand(spelled_out(node.args[0], node.data.alpha, node.data.beta), spot, is_vector)
        type = self.wide(TYPES[node.kind], is_vector)
        if node.op == "leaf":
            return self.let(type, node.data)
        return self.let(
            type, self._load(node, spot) if node.op == "load" else self._operation(node, spot, type, is_vector)
        )

    def operand(self, node: Any, spot: Spot, is_vector: bool) -> str:
        """Return the C expression for a value or an index, broadcast to all lanes if `is_vector`."""
        is_index = not isinstance(node, formula.Value)
        text = f"({self.index_type}){node}" if isinstance(node, int) else self.get(node, spot)
        if not is_vector or lane_of(node, spot):
            return text
        type = self.wide(self.index_type if is_index else TYPES[node.kind], True)
        return f"(({type})({'-' if not is_index and node.kind == 'mask' else ''}{text}))"

    def combine(self, op: str, kind: str, a: str, b: str, is_vector: bool) -> str:
        type = self.wide(TYPES[kind], is_vector)
        if op in ("min", "max"):
            relation = "<" if op == "min" else ">"
            return f"({a} {relation} {b}) | ({a} != {a}) ? {a} : {b}" if kind in ("f32", "f64") else f"{op}({a}, {b})"
        if op in ("pow", "fmod"):
            return f"{op}({a}, {b})" if kind in ("f32", "f64") else f"{a} % {b}"
        if op == "mul_high":
            return f"as_{type}(mul_hi(as_u{type}({a}), as_u{type}({b})))"
        if kind in ("s32", "s64") and op in ("add", "sub", "mul"):  # Signed overflow is undefined in C.
            return f"as_{type}(as_u{type}({a}) {_OPERATORS[op]} as_u{type}({b}))"
        return f"{a} {_OPERATORS[op]} {b}"

    def choose(self, mask: str, chosen: str, otherwise: str, kind: str, is_vector: bool) -> str:
        condition = f"convert_long{self.lanes}({mask})" if is_vector and kind in ("f64", "s64") else mask
        return f"{condition} ? {chosen} : {otherwise}"

    def inside(self, binding: Binding) -> str:
        """Return the mask of the lanes that are inside the variable's extent."""
        return f"(({self.wide('int', True)})({', '.join(map(str, range(self.lanes)))}) < {binding.lanes})"

    def _operation(self, node: formula.Node, spot: Spot, type: str, is_vector: bool) -> str:
        x, *others = (self.operand(arg, spot, is_vector) for arg in node.args)
        match node.op:
            case "index" | "convert":
                return f"convert_{type}({x})"
            case "bitcast":
                return f"as_{type}({x})"
            case "shl" | "shr":
                return f"as_{type}(as_u{type}({x}) {'<<' if node.op == 'shl' else '>>'} {node.data})"
            case "where":
                return self.choose(x, others[0], others[1], node.kind, is_vector)
            case "less" | "lt" | "le" | "eq" | "ne":
                return f"convert_{type}({x} {_RELATIONS.get(node.op, '<')} {others[0]})"
            case "scaled_exp":
                return f"exp({x})"
            case "function" if node.kind == "f64" and is_vector and node.data.algorithm in ("sin", "cos"):
                return self._lane_by_lane(node.data.algorithm, x)
            case "pow" | "fmod" if node.kind == "f64" and is_vector:
                return self._lane_by_lane(node.op, x, others[0])
            case "function" if node.kind == "f64":
                return EXPRESSIONS[node.data.algorithm].format(x=x)
            case "function" if node.data.algorithm in BUILT_INS:
                return f"{BUILT_INS[node.data.algorithm]}({x})"
            case "function":
                return eltwise_call(node.data, f"(floatv)({x})") + ("" if is_vector or self.lanes == 1 else ".s0")
        return self.combine(node.op, node.kind, x, others[0], is_vector)

    def _lane_by_lane(self, function: str, *doubles: str) -> str:
        """Call a built-in on each lane separately, because its vector form in PoCL gives wrong values or hangs."""
        calls = (f"{function}({', '.join(f'{x}.s{lane:x}' for x in doubles)})" for lane in range(self.lanes))
        return f"(double{self.lanes})({', '.join(calls)})"

    def _index(self, node: formula.Index, spot: Spot, is_vector: bool) -> str:
        type = self.wide(self.index_type, is_vector)
        if node.op == "size":
            return f"(({type})size{self._sizes.index(node.data)})"
        if node.op == "var":
            start = spot[node].start
            return (
                self.let(type, f"{start} + ({type})({', '.join(map(str, range(self.lanes)))})") if is_vector else start
            )
        if node.op == "quotient" and not self._is_wide and formula.bounds(node.args[1])[0] > INT32_REACH:
            return f"(({type})0)"
        if node.op == "quotient" and (divisor := self.divisor(node.args[1])):
            function = "quotients_by" if is_vector else "quotient_by"
            return self.let(type, f"{function}({self.operand(node.args[0], spot, is_vector)}, {divisor})")
        args = [self.operand(arg, spot, is_vector) for arg in node.args]
        if node.op == "linear":
            factors, constant = node.data
            return self.let(
                type,
                " + ".join([*(f"{arg} * {factor}" for arg, factor in zip(args, factors, strict=True)), str(constant)]),
            )
        spelled = {
            "lookup": "convert_{T}_sat({0})" if node.high == math.inf else "convert_{T}({0})",
            "least": "min({0}, {1})",
            "product": "{0} * {1}",
            "quotient": "as_{T}(as_u{T}({0}) / as_u{T}({1}))",
        }
        return self.let(type, spelled[node.op].format(*args, T=type))

    # Memory

    def _load(self, node: formula.Node, spot: Spot) -> str:
        place = _Place(self, node, spot)
        width = self.lanes if place.is_vector else ""
        convert = f"from_f16{width}" if node.data.storage == "f16" else f"convert_{TYPES[node.kind]}{width}"
        return f"{convert}({place.load()})"

    def prepare_store(self, node: formula.Node, spot: Spot) -> str:
        """Emit the value of a store now, and return the statement that stores it."""
        place = _Place(self, node, spot)
        convert = (
            f"to_f16{self.lanes if place.is_vector else ''}" if node.data.storage == "f16" else f"convert_{place.type}"
        )
        return place.store(self.let(place.type, f"{convert}({self.operand(node.args[2], spot, place.is_vector)})"))

    def pointer(self, buffer: formula.Buffer) -> tuple[str, str]:
        """Return the buffer's address space and the C expression for its pointer."""
        if buffer.argument in self._local:
            return "local", f"((local float *)tile{self._local.index(buffer.argument)})"
        return "global", f"buffer{self._buffers.index(buffer)}"

    def may_overrun(self, access: formula.Node, spot: Spot) -> bool:
        """Return whether the access may go past the extents of its variables, and so needs no bounds check."""
        return False

    def may_align(self, buffer: formula.Buffer, strides: Iterable[formula.Index]) -> bool:
        if buffer.argument in self._local:
            return True
        self.aligned_buffers[buffer] = None
        self.aligned_strides |= dict.fromkeys(strides)
        return self._aligned


class _Place:
    """The code for one load or store: a vector access if all lanes exist and are contiguous, else lane by lane."""

    def __init__(self, values: Values, node: formula.Node, spot: Spot) -> None:
        (offset, guard), lane, self._values = node.args[:2], lane_of(node, spot), values
        self._space, self._base = values.pointer(node.data)
        self.is_vector, self._element = lane is not None, STORED[node.data.storage]
        self.type, self._aligned = values.wide(self._element, self.is_vector), False
        is_masked = lane_of(guard, spot) is not None
        may_overrun = values.may_overrun(node, spot)
        conditions = [] if may_overrun else sorted({spot[each].exists for each in node.vars} - {""})
        self._condition = " && ".join(
            conditions + [values.get(guard, spot)] * (guard is not formula.TRUE and not is_masked)
        )
        stride = formula.lane_stride(offset, lane, values.lanes) if lane and isinstance(offset, formula.Index) else 0
        # A gather does not need the first lane's address, and computing that address could take a reduction.
        at_first = {**spot, lane: spot[lane]._replace(lanes="")} if lane else spot
        first = "0" if stride is None else values.operand(offset, at_first, False)
        self._first, self._whole, self._repeats = f"{self._base} + {first}", [], False
        if lane is None:
            return
        self._repeats = stride == 0 and not is_masked
        is_ragged = spot[lane].lanes != str(values.lanes) and not may_overrun
        masks = [values.inside(spot[lane])] * is_ragged + [values.get(guard, spot)] * is_masked
        self._mask = " & ".join(masks) or f"(int{values.lanes})(-1)"
        if stride == 1 or isinstance(stride, formula.Index):
            self._whole = [f"all({self._mask})"] * bool(masks) + [f"{values.get(stride, spot)} == 1"] * (stride != 1)
            strides = strides_to_align(offset, lane, values.lanes) if stride == 1 else None
            self._aligned = strides is not None and values.may_align(node.data, strides)
        else:
            self._whole = ["false"]
        if self._whole:
            self._offsets = values.operand(offset, spot, True)
            values.scattered[self._space, self._element] = None

    def load(self) -> str:
        if not self.is_vector or self._repeats:
            loaded = f"({self.type})(*({self._first}))"
        else:
            if not self._aligned:
                loaded = f"LOAD_UNALIGNED({self._first})"
            elif self._space == "global":
                loaded = f"LOAD_{aligned_form(self._element)}({self._element}, {self._first})"
            else:
                loaded = f"*(local const {self.type} *)({self._first})"
            if self._whole:
                by_lane = f"gather_{self._space}_{self._element}({self._base}, {self._offsets}, {self._mask})"
                loaded = by_lane if self._whole == ["false"] else f"({' && '.join(self._whole)} ? {loaded} : {by_lane})"
        return f"{self._condition} ? {loaded} : ({self.type})0" if self._condition else loaded

    def store(self, value: str) -> str:
        if self.is_vector and not self._aligned:
            statement = f"STORE_UNALIGNED({value}, {self._first});"
        elif self.is_vector and self._space == "global":
            statement = f"STORE_{aligned_form(self._element)}({self._element}, {value}, {self._first});"
        else:
            statement = f"*({self._space} {self.type} *)({self._first}) = {value};"
        if self._whole:
            by_lane = f"scatter_{self._space}_{self._element}({self._base}, {self._offsets}, {self._mask}, {value});"
            statement = (
                by_lane if self._whole == ["false"] else f"if ({' && '.join(self._whole)}) {statement} else {by_lane}"
            )
        return f"if ({self._condition}) {{ {statement} }}" if self._condition else statement


def require_kinds(nodes: Iterable[formula.Node], caps: Capabilities) -> None:
    kinds = {node.kind for node in nodes}
    require("s64" not in kinds or caps.int64, "it needs 64-bit integers, which the device lacks")
    require("f64" not in kinds or (caps.int64 and "cl_khr_fp64" in caps.extensions), "the device has no f64")


def eltwise_call(op: EltwiseOp, x: str = "x") -> str:
    """Return the C call that applies the op to `x`, using its function in kernels/include/functions.cl."""
    return f"eltwise_{op.algorithm}({x}, {literal(op.alpha)}, {literal(op.beta)})"


def literal(number: float, kind: str = "f32") -> str:
    """Return a number as a C literal.

    Floats are written in hexadecimal, so that no compiler rounds them differently.
    """
    type = TYPES[kind]
    if kind not in ("f32", "f64"):
        # C has no literal for the most negative integer.
        return f"(({type})({int(number) + 1} - 1))" if number < 0 else f"(({type}){number})"
    if not math.isfinite(number):
        return f"(({type}){'NAN_CONSTANT' if math.isnan(number) else 'INFINITY' if number > 0 else '-INFINITY'})"
    return f"({number.hex()}{'f' * (kind == 'f32')})"
