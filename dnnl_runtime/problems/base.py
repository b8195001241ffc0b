"""The base class of all problems."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, suggest
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import precision
from dnnl_runtime.problems.attributes import (
    DROPOUT_MASK,
    DROPOUT_OFFSET,
    DROPOUT_PROBABILITY,
    DROPOUT_SEED,
    ROUNDING_SEED,
    Attributes,
)
from dnnl_runtime.problems.features import Feature, features_of
from dnnl_runtime.problems.post_ops import DepthwiseOp, ExpressionOp, SumOp
from dnnl_runtime.problems.quantization import scales_argument, zero_points_argument
from dnnl_runtime.problems.shapes import check_broadcasts

FORWARD_PROP_KINDS = ("forward_inference", "forward_training")
STOCHASTIC_TYPES = ("f16", "bf16", "f8_e5m2", "f8_e4m3")
TYPES_OF_INTERFACE_4 = frozenset(("s16", "u16", "u32", "u64"))


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A validated, hashable description of an operation and its tensors.

    Each field that holds a descriptor is an argument of that name. A tuple of descriptors gives the arguments
    "srcs[0]", "srcs[1]" and so on. A sparse descriptor gives one argument per buffer, such as "src[values]".
    """

    kind: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]] = ("dst",)
    """The fields that an execution writes, unless they are None. Attributes apply to the first, the result."""
    in_place: ClassVar[tuple[str, ...]] = ()
    """The inputs that may share their memory with the result."""
    unused: ClassVar[tuple[str, ...]] = ()
    """Arguments that oneDNN requires but that are not needed here. An execution may pass them, and they are ignored."""
    allows_runtime_dims: ClassVar[bool] = False
    has_runtime_dims_since: ClassVar[int] = 1
    """The first version of the plugin interface in which this kind of problem may have runtime dims."""
    takes_post_ops: ClassVar[bool] = True
    takes_scales: ClassVar[tuple[str, ...]] = ()
    takes_zero_points: ClassVar[tuple[str, ...]] = ()
    takes_wrap: ClassVar[bool] = False
    takes_quantize_src: ClassVar[bool] = False
    takes_stochastic_rounding: ClassVar[bool] = True

    attrs: Attributes = dataclasses.field(default_factory=Attributes)

    def __post_init__(self) -> None:
        for name, desc in (self.tensors | self.attrs.operands).items():
            if desc.is_runtime and not self.allows_runtime_dims:
                raise InvalidArguments(f"{name} is {desc}, but {self.kind} takes no runtime dims")
        self.validate()
        self.validate_post_ops()
        self._validate_other_attributes()
        if self.attrs.wrap:
            self.validate_wrap()
        for name in self.output_names:
            desc = self.arguments[name]
            if not desc.is_any and desc.size and any(not s.stride and s.extent > 1 for s in desc.sub_axes):
                raise InvalidArguments(f"{name} is {desc}: an output cannot broadcast with a stride of 0")

    def validate(self) -> None:
        """Raise `InvalidArguments` if the fields are inconsistent."""

    def validate_post_ops(self) -> None:
        if self.attrs.post_ops and not self.takes_post_ops:
            raise Unimplemented(f"{self.kind} takes no post-ops")
        for name, desc in self.attrs.operands.items():
            self.check_operand(name, desc)
        for op in self.attrs.post_ops:
            check(not isinstance(op, DepthwiseOp), "a depthwise post-op can only follow a 2-D 1x1 convolution")
            if isinstance(op, SumOp) and op.dtype:
                dtype = self.result.dtype
                check(op.dtype.bits == dtype.bits, f"a sum post-op cannot read {dtype} as {op.dtype}, of another width")

    def check_operand(self, name: str, desc: MemoryDesc) -> None:
        check_broadcasts(name, desc, self.result.dims)

    def _validate_other_attributes(self) -> None:
        attrs = self.attrs
        self._check_quantized("scales", dict(attrs.scales), self.takes_scales)
        self._check_quantized("zero points", dict(attrs.zero_points), self.takes_zero_points)
        self._check_quantized("precomputed reductions", dict(attrs.precomputed_reductions), self.takes_zero_points[:1])
        for name, quant in (*attrs.scales, *attrs.zero_points):
            is_result_scale = name == self.result_name and quant is attrs.scale(name)
            check(is_result_scale or not quant.is_dynamic, f"only the scales of {self.result_name} can be dynamic")
        for name, _ in attrs.zero_points:
            dtype = self.quantizable[name].dtype
            # As in oneDNN, the dst of a matmul or convolution may have zero points even if it is a float.
            is_offset = name == self.result_name and "weights" in self.takes_zero_points
            check(is_offset or not dtype.is_float, f"{name} is {dtype}, and only integers have zero points")
        if attrs.quantize_src and not self.takes_quantize_src:
            raise Unimplemented(f"{self.kind} takes no quantize_src; only matmul does")
        if attrs.dropout and not self.takes_post_ops:
            raise Unimplemented(f"{self.kind} takes no dropout")
        if attrs.rounding == "stochastic" and not self.takes_stochastic_rounding:
            raise Unimplemented(f"{self.kind} takes no stochastic rounding")
        if attrs.rounding == "stochastic" and self.result.dtype not in STOCHASTIC_TYPES:
            types = ", ".join(STOCHASTIC_TYPES)
            raise Unimplemented(f"{self.result_name} is {self.result.dtype}, and stochastic rounding is for {types}")

    def validate_wrap(self) -> None:
        if not self.takes_wrap:
            raise Unimplemented(
                f"{self.kind} cannot wrap; only binary, reduction, matmul, reorder, scan and scatter can"
            )
        if self.attrs.changes_values:
            raise Unimplemented("wrap does not go with post-ops, scales, zero points or dropout")
        dtype = self.result.dtype
        check(not dtype.is_float and dtype != "boolean", f"{self.result_name} is {dtype}, and only integers wrap")

    def _check_wraps_integers(self) -> None:
        for name, desc in self.tensors.items():
            check(not desc.dtype.is_float, f"{name} is {desc.dtype}, and a {self.kind} that wraps takes only integers")

    def _check_quantized(self, what: str, names: Collection[str], allowed: Collection[str]) -> None:
        for name in names:
            if name not in self.quantizable:
                raise InvalidArguments(
                    f"there are {what} for {name!r}, which is no tensor{suggest(name, self.tensors)}"
                )
            if name.partition("[")[0] not in allowed:
                others = f", only for {', '.join(allowed)}" if allowed else ""
                raise Unimplemented(f"{self.kind} takes no {what} for {name}{others}")

    # Arguments

    @cached_property
    def tensors(self) -> dict[str, MemoryDesc]:
        """The descriptors in the problem's own fields, by argument name. Arguments of attributes are not included."""
        fields = (field.name for field in dataclasses.fields(self))
        return {name: desc for field in fields for name, desc in _named(field, getattr(self, field))}

    @property
    def quantizable(self) -> Mapping[str, MemoryDesc]:
        """The tensors that scales and zero points may refer to, by name."""
        return self.tensors

    @cached_property
    def attribute_values(self) -> dict[str, MemoryDesc]:
        """The arguments whose descriptors follow from the attributes: scales, zero points, seeds and the like."""
        attrs, descs = self.attrs, {}
        for key in ("scales", "zero_points", "precomputed_reductions"):
            for name, quant in getattr(attrs, key):
                descs[f"{key}[{name}]"] = quant.desc(f"the {key.replace('_', ' ')} of {name}", self.quantizable[name])
        if attrs.dropout:
            descs |= {DROPOUT_PROBABILITY: MemoryDesc((1,), "f32"), DROPOUT_SEED: MemoryDesc((1,), "s64")}
            if attrs.dropout.offset:
                descs[DROPOUT_OFFSET] = MemoryDesc((1,), "s64")
            if attrs.dropout.mask:
                descs[DROPOUT_MASK] = self.result.dense("u8")
        if attrs.rounding == "stochastic":
            descs[ROUNDING_SEED] = MemoryDesc((1,), "s32")
        return descs

    @cached_property
    def arguments(self) -> Mapping[str, MemoryDesc]:
        """Every tensor that an execution needs, by name: the inputs, the attributes' arguments, then the outputs."""
        descs = self.tensors | self.attrs.operands | self.attribute_values
        outputs = {name: descs.pop(name) for name in self.output_names}
        return descs | outputs

    @property
    def output_fields(self) -> tuple[str, ...]:
        return self.outputs

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        names = [name for field in self.output_fields for name, _ in _named(field, getattr(self, field))]
        names += [scales_argument(name) for name, quant in self.attrs.scales if quant.is_dynamic]
        return (*names, DROPOUT_MASK) if self.attrs.dropout and self.attrs.dropout.mask else tuple(names)

    @property
    def updated_names(self) -> tuple[str, ...]:
        """The outputs whose old values are read."""
        return (self.result_name,) if self.attrs.reads_dst else ()

    @cached_property
    def result_name(self) -> str:
        return next(name for field in self.outputs for name, _ in _named(field, getattr(self, field)))

    @property
    def result(self) -> MemoryDesc:
        return self.tensors[self.result_name]

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to write."""
        return all(0 in self.arguments[name].dims for name in self.output_names)

    def is_quantized(self, tensor: str) -> bool:
        return scales_argument(tensor) in self.arguments or zero_points_argument(tensor) in self.arguments

    # Queries

    @cached_property
    def features(self) -> frozenset[Feature]:
        used = set(features_of(self.attrs))
        if "workspace" in self.tensors:
            used.add(Feature.WORKSPACE)
        if any(desc.is_runtime for desc in self.arguments.values()):
            used.add(Feature.RUNTIME_DIMS)
        return frozenset(used)

    @cached_property
    def keeps_integers(self) -> bool:
        """Whether the problem must be computed in exact integers, post-ops included, because f32 might round them."""
        return precision.keeps_integers(self)

    @cached_property
    def real_type(self) -> DataType:
        """The float type in which the problem is computed, f32 or f64. Parameters such as alpha have its precision."""
        return precision.real_type(self)

    @property
    def flops(self) -> int:
        """Nominal arithmetic operations, for reporting speed."""
        return self.result.size

    @property
    def dtypes(self) -> set[DataType]:
        """The data types of the arguments, and any others that the problem uses, for instance inside post-ops."""
        dtypes = {desc.dtype for desc in self.arguments.values()}
        for op in self.attrs.post_ops:
            if isinstance(op, ExpressionOp):
                dtypes.update(term.dtype for term in op.terms)
            elif isinstance(op, SumOp) and op.dtype:
                dtypes.add(op.dtype)
        return dtypes

    @property
    def additions(self) -> dict[str, int]:
        """The capabilities that this problem needs from later plugin interfaces, each with the version that added it.

        They are not `Feature` members, because an older plugin may declare every `Feature` without knowing the new
        ones.
        """
        uses = {
            "wrapping integers": self.attrs.wrap,
            "f64 scales": any(quant.dtype == "f64" for _, quant in self.attrs.scales),
            "expression post-ops": any(isinstance(op, ExpressionOp) for op in self.attrs.post_ops),
        }
        additions = {what: 3 for what, is_used in uses.items() if is_used}
        additions |= {f"the type {dtype}": 4 for dtype in sorted(self.dtypes & TYPES_OF_INTERFACE_4)}
        if self.has_runtime_dims_since > 1 and Feature.RUNTIME_DIMS in self.features:
            additions[f"runtime dims in {self.kind}"] = self.has_runtime_dims_since
        return additions

    @property
    def keywords(self) -> dict[str, Any]:
        """The parameters that a forward pass and its backward passes share, as descriptor functions take them."""
        return {}

    # Copies

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with the given fields changed."""
        return dataclasses.replace(self, **changes)

    def with_descs(self, descs: Mapping[str, MemoryDesc], **changes: Any) -> Self:
        """Return a validated copy with other descriptors, by argument name. `attribute_values` are derived again."""
        fields: dict[str, Any] = {"attrs": self.attrs.with_operands(descs)}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            given = [descs.get(name, desc) for name, desc in _named(field.name, value)]
            if given and not isinstance(value, SparseDesc):
                fields[field.name] = tuple(given) if isinstance(value, tuple) else given[0]
        return self.replace(**(fields | changes))

    def map_descs(self, function: Callable[[MemoryDesc], MemoryDesc]) -> Self:
        changed = {name: new for name, desc in self.arguments.items() if (new := function(desc)) is not desc}
        return self.with_descs(changed) if changed else self

    def resolve(self, **layouts: Any) -> Self:
        """Replace every `any` by a layout: the tag or descriptor given under that name, or else `usual_layout`."""
        descs = {name: desc.resolve(layouts[name]) if name in layouts else desc for name, desc in self.tensors.items()}
        for name, desc in descs.items():
            if desc.is_any:
                descs[name] = desc.resolve(self.usual_layout(name, descs))
        result = descs[self.result_name]
        for name, desc in self.attrs.operands.items():
            descs[name] = desc.resolve(result if desc.dims == result.dims else "abx")
        return self.with_descs(descs, attrs=self.attrs.with_operands(descs).with_tags(layouts))

    def with_open_layouts(self) -> Self:
        """Resolve each `any` that has runtime dims to a default layout, so that implementations never see one."""
        names = [name for name, desc in (self.tensors | self.attrs.operands).items() if desc.is_any and desc.is_runtime]
        if not names:
            return self
        usual = self.resolve(**self.open_layouts).arguments
        return self.with_descs({name: usual[name] for name in names})

    @property
    def open_layouts(self) -> Mapping[str, str]:
        """The tags that `any` becomes with runtime dims, for the arguments where they differ from `usual_layout`."""
        return {}

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        """Return the default layout for an argument that is `any`: that of the first tensor with the same dims.

        Failing that, dst, diff_src and diff_dst follow the first tensor of the same rank, and the rest are row-major.
        """
        known = [desc for desc in descs.values() if not desc.is_any and desc.ndims == descs[name].ndims]
        otherwise = known[0] if known and name in ("dst", "diff_src", "diff_dst") else "abx"
        return next((desc for desc in known if desc.dims == descs[name].dims), otherwise)

    def __str__(self) -> str:
        tensors = ", ".join(f"{name} {desc}" for name, desc in self.arguments.items())
        post_ops = "".join(f" + {op}" for op in self.attrs.post_ops)
        return f"{'wrapping ' * self.attrs.wrap}{self.kind}{post_ops} ({tensors})"


@dataclass(frozen=True, kw_only=True)
class Backward(Problem):
    """The base class of backward passes, whose tensors must be floats."""

    outputs: ClassVar[tuple[str, ...]] = ("diff_src",)
    takes_post_ops = False

    def __post_init__(self) -> None:
        for name, desc in self.tensors.items():
            check(desc.dtype.is_float or name == "workspace", f"{name} is {desc.dtype}, and gradients need floats")
        super().__post_init__()


def _named(field: str, value: object) -> Iterator[tuple[str, MemoryDesc]]:
    if isinstance(value, MemoryDesc):
        yield field, value
    elif isinstance(value, SparseDesc):
        yield from ((f"{field}[{part}]", desc) for part, desc in value.parts.items())
    elif isinstance(value, tuple):
        yield from ((f"{field}[{i}]", desc) for i, desc in enumerate(value) if isinstance(desc, MemoryDesc))
