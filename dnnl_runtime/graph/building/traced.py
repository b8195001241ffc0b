"""The tensors of a model while it is traced: constants, inputs, and the results of ops that are not yet emitted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.building.folding import Array, can_fold, fold, fold_ratios, holds_symbols, stored
from dnnl_runtime.graph.building.folding_lines import ALONG_AN_AXIS
from dnnl_runtime.graph.building.needs import MOST_HOST_ELEMENTS, MOST_SYMBOLS, NeedsData, NeedsInput
from dnnl_runtime.graph.building.ratios import Inexact, Ratio, whole
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import fixed, hint, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS

INPUT = "input"

_WRAPPING = ("Add", "Subtract", "Multiply", "MatMul", "ReduceSum", "ReduceProd")
_VIEWS = ("Expand", "Slice", "StaticReshape", "StaticTranspose")
_ON_SYMBOLS = (*_VIEWS, *_WRAPPING, "Concat", "FMod", "Gather", "Mod", "Select", "TruncDivide", "TypeCast")
"""The ops that are folded on symbols. Comparisons are left to the graph, since each new outcome would recompile."""
_serials = itertools.count()


@dataclass(eq=False, slots=True)
class Traced:
    """A tensor whose operators build graph ops. A Python operand takes the tensor's type, and integers wrap.

    Its dims may be symbols. So may the elements of an integer constant, which is how a size is used as a value.
    """

    dtype: DataType
    shape: Dims
    array: Array | None = None
    """The values, if it is a constant."""
    kind: str = ""
    inputs: Sequence[Traced] = field(default=(), repr=False)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    position: int = 0
    """Which of the op's outputs it is."""
    forms: Sequence[tuple[DataType, Dims]] = ()
    """The types and dims of all outputs, if the op has several."""
    name: str = ""
    """The name of the input, or of the node that made the tensor."""
    evaluated: Array | None = None
    """The cached result of `on_host`, or the values of an input for which the model is specialized."""
    serial: int = field(default_factory=_serials.__next__)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def wide_dtype(self) -> DataType:
        """f32 if the tensor is a narrower float, and otherwise its own type."""
        return DataType.f32 if self.dtype.is_float and self.dtype.bits < 32 else self.dtype

    @property
    def is_small(self) -> bool:
        return math.prod(map(hint, self.shape)) <= MOST_HOST_ELEMENTS

    @property
    def before_reshape(self) -> Traced:
        return self.inputs[0] if self.kind == "StaticReshape" else self

    @property
    def before_views(self) -> Traced:
        """The tensor that this one is a view of, through any slices, broadcasts, reshapes and transposes."""
        source = self
        while source.kind in _VIEWS:
            source = source.inputs[0]
        return source

    def on_host(self) -> Array:
        """Evaluate the tensor with NumPy, for values that decide the graph's structure.

        Results are never taken here.
        """
        if self.array is not None:
            return self.array
        if self.evaluated is None:
            try:
                self.evaluated = _worked_out(self)
            except NeedsData as need:
                need.path.append(self)
                raise
        return self.evaluated

    @property
    def is_for_kernels(self) -> bool:
        """Whether kernels must compute it, because the host cannot, or could only by recompiling for each value."""
        if self.kind == INPUT or self.array is not None:
            return not self.is_small
        if not self.is_small or not can_fold(self.kind, self.inputs[0].dtype):
            return True
        if not self.name:  # A converter has only just made it, so no earlier stage could compute it.
            return False
        if is_symbolic(*self.shape, *self.attrs.get("starts", ()), *(n for each in self.inputs for n in each.shape)):
            return True
        variable = [each for each in self.inputs if each.array is None and _reads_an_input(each)]
        if self.kind in ALONG_AN_AXIS or (self.kind == "Gather" and self.inputs[1] in variable):
            return bool(variable)
        return any(each.size > MOST_SYMBOLS or (each.dtype.is_float and not self.dtype.is_float) for each in variable)

    def numbers(self) -> list[Any]:
        """Return the values of `on_host` as a flat list. Integers may be symbols."""
        return list(self.on_host().ravel().tolist())

    def number(self) -> Any:
        check(self.size == 1, f"expected one number, got a tensor with dims {self.shape}")
        return self.numbers()[0]

    def is_always(self, number: float) -> bool:
        """Whether the tensor is a constant whose elements all equal `number`."""
        return self.array is not None and not holds_symbols(self.array) and bool((self.array == number).all())

    def like(self, other: Operand) -> Traced:
        if isinstance(other, Traced):
            return other
        return constant(other, DataType.s64).to(self.dtype) if is_symbolic(other) else constant(other, self.dtype)

    def to(self, dtype: DataType) -> Traced:
        """Convert to another type, with rounding and saturation."""
        return self if dtype == self.dtype else op("TypeCast", self, dtype=dtype)

    def wrapped(self, dtype: DataType) -> Traced:
        """Convert to another integer type, dropping the high bits."""
        (low, high), (least, greatest) = dtype.bounds, self.dtype.bounds
        return self.to(dtype) if low <= least and greatest <= high else op("TypeCast", self, dtype=dtype, wrap=True)

    def widened(self) -> Traced:
        """Convert a narrow float to f32, so that a formula of several steps rounds only once."""
        return self.to(self.wide_dtype)

    def reshape(self, shape: Iterable[int]) -> Traced:
        """Reshape. Consecutive reshapes merge or cancel, so that they do not separate ops that could be fused."""
        shape = tuple(shape)
        source = self if same(shape, self.shape) else self.before_reshape
        return source if same(shape, source.shape) else op("StaticReshape", source, shape=shape)

    def transpose(self, order: Iterable[int]) -> Traced:
        """Permute the axes. Consecutive transposes merge or cancel."""
        source, order = self, transposition({"order": tuple(order)}, self.rank)
        if self.kind == "StaticTranspose":
            source, order = self.inputs[0], tuple(self.attrs["order"][axis] for axis in order)
        return source if order == tuple(range(self.rank)) else op("StaticTranspose", source, order=order)

    def expand(self, shape: Iterable[int]) -> Traced:
        expanded = op("Expand", self, shape=tuple(shape))
        return self if same(expanded.shape, self.shape) else expanded

    def apply(self, kind: str, *others: Operand, **attrs: Any) -> Traced:
        return op(kind, self, *map(self.like, others), **attrs)

    def __add__(self, other: Operand) -> Traced:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Traced:
        return self.apply("Subtract", other)

    def __rsub__(self, other: float) -> Traced:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Traced:
        return self.apply("Multiply", other)

    def __truediv__(self, other: Operand) -> Traced:
        return self.apply("Divide", other)

    def __mod__(self, other: Operand) -> Traced:
        return self.apply("Mod", other)

    def __neg__(self) -> Traced:
        """Negate. A float is multiplied by -1, since 0 - x would give +0 for x = +0."""
        return self * -1 if self.dtype.is_float else 0 - self

    def __lt__(self, other: Operand) -> Traced:
        return self.apply("Less", other)

    def __gt__(self, other: Operand) -> Traced:
        return self.apply("Greater", other)

    def __le__(self, other: Operand) -> Traced:
        return self.apply("LessEqual", other)

    def __ge__(self, other: Operand) -> Traced:
        return self.apply("GreaterEqual", other)

    def equals(self, other: Operand) -> Traced:
        return self.apply("Equal", other)

    def differs(self, other: Operand) -> Traced:
        return self.apply("NotEqual", other)

    def __and__(self, other: Traced) -> Traced:
        return self.apply("Minimum", other)

    def __or__(self, other: Traced) -> Traced:
        return self.apply("Maximum", other)

    def __invert__(self) -> Traced:
        return self.equals(False)


Operand: TypeAlias = Traced | float


def constant(numbers: Any, dtype: DataType) -> Traced:
    """Make a constant from a number, a list or an array. Integers may be symbols."""
    array = stored(numbers, dtype)
    return Traced(dtype, array.shape, array)


def initializer(array: Array) -> Traced:
    """Make a constant without a copy, since the compiler recognizes weights it has packed by the array's identity."""
    return Traced(DataType.of(array.dtype), array.shape, array)


def input_tensor(name: str, dtype: DataType, shape: Dims, values: Array | None = None) -> Traced:
    """Make an input. With `values`, shapes may depend on it, and the graph serves only calls with those values."""
    return Traced(dtype, shape, kind=INPUT, name=name, evaluated=values)


def op(kind: str, /, *inputs: Traced | None, dtype: DataType | None = None, **attrs: Any) -> Traced:
    """Apply a graph op and return its result, which is folded at once for small constants. None inputs are skipped."""
    return op_with_outputs(1, kind, inputs, attrs, dtype)[0]


def op_with_outputs(
    count: int, kind: str, inputs: Iterable[Traced | None], attrs: dict[str, Any], dtype: DataType | None = None
) -> list[Traced]:
    """Like `op`, for an op with `count` outputs. `dtype` applies to the first."""
    schema, given = SCHEMAS[kind], [each for each in inputs if each is not None]
    dtypes = [each.dtype for each in given]
    dtype = dtype or schema.output_type(0, dtypes)
    if kind in _WRAPPING and not dtype.is_float and dtype != "boolean":
        attrs = {**attrs, "wrap": True}
    attrs = schema.complete(attrs)
    shapes = schema.output_shapes(attrs, [each.shape for each in given])
    if count == 1:
        return [_folded_early(Traced(dtype, shapes[0], None, kind, given, attrs))]
    forms = [(schema.output_type(number, dtypes) if number else dtype, shapes[number]) for number in range(count)]
    return [_folded_early(Traced(*form, None, kind, given, attrs, number, forms)) for number, form in enumerate(forms)]


def name_new(results: Iterable[Traced], name: str) -> None:
    """Name the results and their unnamed ancestors after a node, so that each step shows where it comes from."""
    pending = list(results)
    while pending:
        if not (x := pending.pop()).name:
            x.name = name or "node"
            pending += x.inputs


def _worked_out(x: Traced) -> Array:
    def for_kernels() -> NeedsData:
        return NeedsData(f"a shape, an axis or a condition depends on the data in {x.name!r}")

    if x.is_for_kernels:
        raise for_kernels()
    if x.kind == INPUT:
        raise NeedsInput(x.name)
    if x.kind == "TypeCast" and x.dtype in WIDE_INTEGERS and x.inputs[0].dtype.is_float:
        try:
            return stored(np.frompyfunc(whole, 1, 1)(_ratios(x.inputs[0], {})), x.dtype)
        except Inexact:
            if x.name and any(each.array is not None and holds_symbols(each.array) for each in ancestors(x)):
                raise for_kernels() from None
    operands = [each.on_host() for each in x.inputs]
    try:
        return fold(x.kind, x.attrs, operands, fixed(x.shape), x.dtype, x.position)
    except InvalidArguments as error:  # A later node may have asked for the value, so name the node at fault.
        raise InvalidArguments(f"{error} in {x.name!r}" if x.name else str(error)) from None


def ancestors(x: Traced) -> Iterator[Traced]:
    """Yield the tensor and all tensors that it is computed from."""
    seen, pending = {x}, [x]
    while pending:
        yield (each := pending.pop())
        pending += (unseen := set(each.inputs) - seen)
        seen |= unseen


def _reads_an_input(x: Traced) -> bool:
    return any(each.kind == INPUT for each in ancestors(x))


def _ratios(x: Traced, known: dict[Traced, Array]) -> Array:
    """Evaluate x as exact fractions, which can hold symbols where floats cannot."""
    if x not in known:
        if x.dtype.is_float and x.dtype not in ("f32", "f64"):
            raise Inexact
        if x.dtype.is_float and x.inputs and x.is_small and not is_symbolic(*x.shape):
            known[x] = fold_ratios(x.kind, x.attrs, [_ratios(each, known) for each in x.inputs], x.shape)
        else:
            known[x] = np.asarray(np.frompyfunc(Ratio.of, 1, 1)(x.on_host().astype(object)), object)
    return known[x]


def _folded_early(x: Traced) -> Traced:
    """Replace an op's result by a constant, if the host can compute it once for all sizes."""
    arrays = [each.array for each in x.inputs if each.array is not None]
    if not 0 < len(arrays) == len(x.inputs) or not can_fold(x.kind, x.inputs[0].dtype):
        return x
    if is_symbolic(*x.shape, *x.attrs.get("starts", ())) or not all(each.is_small for each in (x, *x.inputs)):
        return x
    if any(map(holds_symbols, arrays)):
        is_whole = not x.dtype.is_float and x.dtype != "boolean" and x.size <= MOST_SYMBOLS
        if not is_whole or x.kind not in _ON_SYMBOLS or (x.kind == "Gather" and holds_symbols(arrays[1])):
            return x
    return Traced(x.dtype, x.shape, x.on_host())
