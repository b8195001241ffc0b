"""The gated_mlp driver: dst = (activation(src @ gate) * (src @ up)) @ down. It runs as a graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from dnnl_runtime.benchdnn.graphs import GraphSubject
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.config import ConfigValue, onednn_names
from dnnl_runtime.config.notation import Dims, Shape, parse_dims
from dnnl_runtime.config.policies import Axes
from dnnl_runtime.config.quantization import QuantSpec, parse_quantization
from dnnl_runtime.config.tensors import describe_dense, parse_dtypes
from dnnl_runtime.errors import Unimplemented, check, choose
from dnnl_runtime.graph import LogicalTensor, Op
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import FPMATH_MODES

_INPUTS = ("src", "wei", "wei_up", "wei_down")
_TAGS = ("stag", "wtag", "dtag")


def _dtypes(text: str) -> dict[str, DataType]:
    dtypes, names = parse_dtypes(text), (*_INPUTS, "dst")
    check(len(dtypes) in (1, len(names)), f"expected one type, or one for each of {':'.join(names)}")
    return dict(zip(names, dtypes * len(names), strict=False))


def _quantization(text: str) -> dict[str, QuantSpec]:
    return {choose("a tensor", each.tensor, _INPUTS): each for each in parse_quantization(text)}


_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "dt": (_dtypes, "f32"),
    **dict.fromkeys(_TAGS, (str, "abx")),
    "activation": (lambda text: choose("it", text, ("swish", "gelu_erf", "gelu_tanh")), "swish"),
    "attr-fpmath": (lambda text: choose("the mode", onednn_names.fpmath(text)["fpmath"], FPMATH_MODES), "strict"),
    "attr-post-ops": (str, ""),
    **dict.fromkeys(("attr-scales", "attr-zero-points"), (_quantization, "")),
}
"""Maps each option to its parser and its default."""


class GatedMlpFrontend:
    option_names = _OPTIONS.keys()

    def validate_option(self, name: str, value: ConfigValue) -> None:
        with value.blamed():
            _read(name, value.raw)

    def validate_problem(self, problem: ConfigValue) -> None:
        with problem.blamed():
            _sizes(problem)

    def subject(
        self, problem: ConfigValue, options: Mapping[str, ConfigValue], settings: BenchdnnSettings
    ) -> GraphSubject:
        given = {name: _read(name, options[name].raw if name in options else "") for name in _OPTIONS}
        if given["attr-post-ops"]:
            raise Unimplemented("the gated_mlp driver takes no post-ops here")
        return GraphSubject(_MlpBuilder(given).build(*_sizes(problem)), given["attr-fpmath"], 0, settings)


def _read(name: str, text: str) -> Any:
    read, default = _OPTIONS[name]
    return read(text or default)


def _sizes(problem: ConfigValue) -> Dims:
    sizes = parse_dims(Shape.parse(problem.raw).text)
    check(len(sizes) == 3 and all(sizes), "expected MBxICxOC, as in '64x128x256'")
    return sizes


class _MlpBuilder:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._dtypes = options, options["dt"]
        self._real_type = next((self._dtypes[name] for name in ("src", "dst") if self._dtypes[name].is_float), "f32")
        self._ops, self._ids = list[Op](), itertools.count()

    def build(self, mb: int, ic: int, oc: int) -> Dag:
        """Build the graph. As in benchdnn, a tag of three axes adds an axis of size 1 to every tensor."""
        unit = (1,) * any(len(self._options[tag]) == 3 and "x" not in self._options[tag] for tag in _TAGS)
        src = self._input("src", (mb, *unit, ic), "stag")
        gate, up = (
            self._op("MatMul", src, self._input(name, (*unit, ic, oc), "wtag"), dtype="f32")
            for name in ("wei", "wei_up")
        )
        if self._options["activation"] == "swish":
            gate = self._op("Multiply", gate, self._op("Sigmoid", gate))
        else:
            gate = self._op("GELU", gate, mode=self._options["activation"])
        hidden = self._op("Multiply", gate, up, dtype=self._real_type)
        down = self._input("wei_down", (*unit, oc, ic), "wtag")
        dst = self._tensor(self._dtypes["dst"], (mb, *unit, ic), self._options["dtag"])
        return Dag([*self._ops, Op(next(self._ids), "MatMul", [hidden, down], [dst])]).completed()

    def _input(self, name: str, dims: Dims, tag: str) -> LogicalTensor:
        """Add an input, and return it dequantized or cast to the float type of the computation."""
        is_constant, dtype = name != "src", self._dtypes[name]
        stored = self._tensor(dtype, dims, self._options[tag], is_constant=is_constant)
        scales, zero_points = (self._options[option].get(name) for option in ("attr-scales", "attr-zero-points"))
        if not scales and not zero_points:
            return stored if dtype == self._real_type else self._op("TypeCast", stored, dtype=self._real_type)
        if not scales:
            raise Unimplemented(f"the zero points of {name} need scales here")
        specs = [(scales, DataType.f32), *([(zero_points, DataType.s32)] if zero_points else [])]
        shapes = [_parameter_dims(spec, dims) for spec, _ in specs]
        if len(varying := {shape for shape in shapes if max(shape) > 1}) > 1:
            raise Unimplemented(f"the scales and the zero points of {name} need the same groups here")
        groups = [extent // count for extent, count in zip(dims, next(iter(varying), shapes[0]), strict=True)]
        parameters = (
            self._tensor(spec.dtype or usual, shape, "abx", is_constant=is_constant)
            for (spec, usual), shape in zip(specs, shapes, strict=True)
        )
        return self._op(
            "DynamicDequantize", stored, *parameters, dtype=self._real_type, qtype="per_group", group_shape=groups
        )

    def _tensor(self, dtype: DataType, dims: Dims, tag: str, *, is_constant: bool = False) -> LogicalTensor:
        desc = describe_dense(dims, dtype, "abx" if tag == "any" else tag)
        check(not desc.inner_blocks, f"the tag {tag} has blocks, which a logical tensor cannot")
        property_type = "constant" if is_constant else "variable"
        return LogicalTensor(next(self._ids), dtype, dims, property_type=property_type, strides=desc.strides)

    def _op(self, kind: str, *inputs: LogicalTensor, dtype: str | None = None, **attrs: Any) -> LogicalTensor:
        output = LogicalTensor(next(self._ids), dtype)
        self._ops.append(Op(next(self._ids), kind, inputs, [output], **attrs))
        return output


def _parameter_dims(spec: QuantSpec, dims: Dims) -> Dims:
    """Return the dims of a tensor's scales or zero points. Their groups apply to the last two axes."""
    varying, groups = Axes(dims, (-1,), (-2,)).varying(spec.policy), (*(1,) * len(dims), *spec.groups)[-len(dims) :]
    divides = all(size and not extent % size for extent, size in zip(varying, groups, strict=True))
    check(divides, f"the groups {spec.groups} do not divide the dims along which {spec.tensor} varies, {varying}")
    return tuple(extent // size for extent, size in zip(varying, groups, strict=True))
