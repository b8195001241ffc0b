"""`ProblemSpec`: turns one value for each key into a call of a descriptor function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.config import schema
from dnnl_runtime.config.families import FAMILIES
from dnnl_runtime.config.notation import Shape
from dnnl_runtime.config.policies import Axes
from dnnl_runtime.config.post_ops import post_ops_on
from dnnl_runtime.config.tensors import describe_tensor
from dnnl_runtime.config.values import ABSENT, ConfigValue, check_size
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc
from dnnl_runtime.problems import Attributes, DepthwiseOp, Quant
from dnnl_runtime.problems.attributes import DROPOUT_OFFSET, DROPOUT_PROBABILITY, DROPOUT_SEED

_QUANTIZATIONS = ("scales", "zero_points", "precomputed_reductions")
_DROPOUT_VALUES = {
    "dropout_probability": DROPOUT_PROBABILITY,
    "dropout_seed": DROPOUT_SEED,
    "dropout_offset": DROPOUT_OFFSET,
}
_SHOWN_APART = ("mb", "engine")
_BLOCKED_TAG = re.compile(r"[a-zA-Z]+(?:[0-9]+[a-z])+")


class ProblemSpec:
    """A problem, independent of any engine. `settings` has "shape", and keys such as "dtype" and "dtype.src"."""

    def __init__(self, op: str, settings: Mapping[str, ConfigValue]) -> None:
        family = FAMILIES[op]
        self._family, self._settings = family, dict(settings)
        self.idle: dict[str, str] = {}
        """Maps each setting that has no effect to the condition that it lacks. The label omits these settings."""
        self._options = self._read_options()
        shape, self.name = Shape.parse(settings["shape"].text("a shape in benchdnn's notation"))
        with settings["shape"].blamed():
            if "mb" in settings:
                shape = self._batched(shape)
            self._geometry = family.geometry(family.notation.parse(shape), self._options)
        self._dims = self._geometry.dims
        self._main = family.main or tuple(self._dims)
        self._function = family.function_name(self._options)
        for name, value in settings.items():
            if not family.main and name.partition(".")[2] not in ("", *self._dims):
                raise value.error(f"the problem has only {', '.join(self._dims)}")
            if name.partition(".")[0] == "runtime_dims":
                rank = len(self._dims.get(name.partition(".")[2]) or max(self._dims.values(), key=len))
                if value.integer() >> rank:
                    raise value.error(f"the mask names an axis beyond the {rank} that there are")
        names = [*self._dims, *(f"diff_{name}" for name in self._dims if "backward" in self._function)]
        self._set_aside_absent_tensors(names)

        self.label = " ".join([op, shape, *self._details()])
        self.values = {name: self._options[key] for key, name in _DROPOUT_VALUES.items() if key in self._settings}
        """The fixed values that were given for arguments such as scales, by argument name."""
        self.values |= self._geometry.values
        self._static = {name: self._tensor(name, at_runtime=False) for name in names}
        self._descs = {name: self._tensor(name, at_runtime=True) for name in names if self._runtime_mask(name)}
        self._attributes = self._read_attributes()

    @property
    def is_in_place(self) -> bool:
        return bool(self._options.get("in_place"))

    @property
    def has_runtime_dims(self) -> bool:
        return bool(self._descs)

    @property
    def tensors(self) -> list[MemoryDesc]:
        """The descriptors that take up memory. A sparse tensor counts as dense, since a check expands it."""
        operands = Attributes(post_ops=tuple(self._attributes.get("post_ops", ()))).operands
        descs = (*self._static.values(), *operands.values())
        return [desc if isinstance(desc, MemoryDesc) else MemoryDesc(desc.dims, desc.dtype) for desc in descs]

    def describe(self, engine: Engine, *, static: bool = False) -> PrimitiveDesc:
        """Create the primitive descriptor. With `static`, runtime dims take their values from the shape."""
        descs: dict[str, Any] = self._static if static else self._static | self._descs
        if not self._family.main:
            descs = {"srcs": [desc for name, desc in descs.items() if name != "dst"], "dst": descs["dst"]}
        options = {name: value for name, value in self._options.items() if name in self._family.own_keys}
        offered = options | {"bias": None} | descs
        if "cell" in options and options["prop_kind"] == "backward":
            return self._describe_rnn_backward(engine, offered)
        return _call(self._function, engine, offered, **self._geometry.keywords, **self._attributes)

    def _describe_rnn_backward(self, engine: Engine, offered: Mapping[str, Any]) -> PrimitiveDesc:
        """Only a recurrent backward pass needs a forward descriptor as a hint. Any implementation may supply it."""
        forward, training = self._function.replace("backward", "forward"), {"prop_kind": "forward_training"}
        hint = _call(forward, engine, {**offered, **training}, order=(), skip=(), strict=False)
        descs = {name: desc for name, desc in self._static.items() if name.startswith("diff_")}
        return _call(self._function, engine, offered, hint=hint, **descs, **self._attributes)

    def _details(self) -> list[str]:
        """Return each given key as KEY=VALUE, in the form that `inline.read_keys` parses."""
        order = [name for name in self._family.keys if name not in _SHOWN_APART]
        given = (name for name, value in self._settings.items() if name.partition(".")[0] in order and value.raw != "")
        ordered = sorted(given, key=lambda name: order.index(name.partition(".")[0]))
        return [f"{name}={_spelling(self._settings[name])}" for name in ordered]

    # Settings without effect

    def _set_aside(self, name: str, need: str) -> None:
        self.idle[name] = need
        del self._settings[name]

    def _read_options(self) -> dict[str, Any]:
        keys = self._family.keys
        options = {
            name: key.get(self._settings.get(name, ABSENT))
            for name, key in keys.items()
            if name in self._settings or key.default is not None
        }
        for name in keys.keys() & self._settings.keys():
            is_off = options[name] is False or options[name] is None  # A key that is switched off needs nothing.
            if not is_off and (need := keys[name].need) and not need.is_met(options):
                self._set_aside(name, need.text)
        return options

    def _batched(self, shape: str) -> str:
        batched = self._family.notation.with_batch(shape, self._options["mb"])
        if batched is None:
            self._set_aside("mb", "a shape whose tensors share a batch axis")
        return batched or shape

    def _set_aside_absent_tensors(self, described: list[str]) -> None:
        """Mark per-tensor settings as idle if this pass's descriptor function does not take that tensor."""
        takes_all = not self._family.main or "cell" in self._options
        taken = {name for name in described if takes_all or name in _parameters(self._function)}
        for name in list(self._settings):
            if (tensor := name.partition(".")[2]) and not taken & {tensor, f"diff_{tensor}"}:
                self._set_aside(name, f"a problem that has {tensor}")

    # Tensors

    def _given(self, key: str, tensor: str) -> ConfigValue:
        """Return a key's value for a tensor. diff_x falls back to x.

        An activation falls back to the bare key, except for dtype, whose bare value lists several tensors.
        """
        plain = tensor.removeprefix("diff_")
        is_activation = plain in self._main and not plain.startswith("weights")
        names = (f"{key}.{tensor}", f"{key}.{plain}", *[key] * (is_activation and key != "dtype"))
        return next((self._settings[name] for name in names if name in self._settings), ABSENT)

    def _tensor(self, name: str, *, at_runtime: bool) -> MemoryDesc | SparseDesc:
        dims, layout = self._dims[name.removeprefix("diff_")], self._given("layout", name)
        check_size(self._settings["shape"], name, dims)
        mask, dtype = self._runtime_mask(name), self._dtype(name)
        usual = "any" if name.removeprefix("diff_") in self._family.free and not mask else "abx"
        with layout.over(self._settings["shape"]).blamed():
            desc = describe_tensor(dims, dtype, layout.default(usual).text("a tag"), mask if at_runtime else 0)
        if isinstance(desc, MemoryDesc) and not desc.is_runtime and not desc.is_any:
            check_size(layout, name, desc.padded_dims)
            check_size(layout, f"the buffer of {name}", (desc.span,))
        return desc

    def _runtime_mask(self, name: str) -> int:
        return self._given("runtime_dims", name).default(0).integer()

    def _dtype(self, name: str) -> DataType:
        plain, own, listed = name.removeprefix("diff_"), self._given("dtype", name), self._options["dtype"]
        if own.is_given:
            with own.blamed():
                return DataType.of(own.text("a type such as 'f32'"))
        if plain == "bias":
            return DataType.of(self._options["bias"])
        if usual := self._family.others.get(plain):
            return self._dtype(usual) if usual in self._main else DataType.of(usual)
        if len(listed) not in (1, len(self._main)):
            raise self._settings["dtype"].expected(f"one type such as 'f32', or one for each of {':'.join(self._main)}")
        return DataType.of(listed[self._main.index(plain) % len(listed)])

    # Attributes

    def _read_attributes(self) -> dict[str, Any]:
        given = self._options.keys() & schema.ATTRIBUTES.keys() - _DROPOUT_VALUES.keys()
        attributes = {name: self._options[name] for name in given}
        if "post_ops" in given:
            with self._settings["post_ops"].blamed():
                attributes["post_ops"] = list(post_ops_on(attributes["post_ops"], self._axes(self._main[-1])))
        for key in given.intersection(_QUANTIZATIONS):
            with self._settings[key].blamed():
                attributes[key] = self._quants(key)
        return attributes

    def _quants(self, key: str) -> dict[str, Quant]:
        quants = {}
        for each in self._options[key]:
            tensor = self._quantized_tensor(each.tensor)
            name = tensor if self._family.main or tensor == "dst" else f"srcs[{tensor.removeprefix('src')}]"
            check(name not in quants, f"{tensor} is named twice")
            quants[name] = each.on(self._axes(tensor))
            if each.value is not None:
                self.values[f"{key}[{name}]"] = each.value
        return quants

    def _quantized_tensor(self, name: str) -> str:
        """Resolve the name of a quantized tensor. benchdnn's names, such as "wei" and "msrc0", work too."""
        has_depthwise = any(isinstance(link, DepthwiseOp) for link in self._options.get("post_ops", ()))
        names = [*self._dims, *("intermediate", "depthwise_weights") * has_depthwise]
        alias = {"src": self._main[0], "src0": self._main[0], "wei": "weights"}.get(name, name.removeprefix("m"))
        return choose("a tensor", name if name in names or alias not in names else alias, names)

    def _axes(self, name: str) -> Axes:
        if name == "depthwise_weights":
            return Axes((self._dims["dst"][1], 1, 1, 1, 1), (0, 1))
        dims = self._dims["dst" if name == "intermediate" else name]
        if not name.startswith("weights"):
            is_rows = name == "src" and self._family.channel_axis == -1
            groups = self._dims["ends"][0] if name == "dst" and "ends" in self._dims and len(dims) == 2 else 0
            return Axes(dims, (self._family.channel_axis,), (-2,) if is_rows else (), groups)
        if name != "weights":  # Recurrent weights are [layers, directions, inputs, (gates,) outputs].
            return Axes(dims, tuple(range(3, len(dims))), (2,))
        if self._family.channel_axis == -1:
            return Axes(dims, (-1,), (-2,))
        return Axes(dims, (0, 1), (2,)) if len(dims) > len(self._dims["src"]) else Axes(dims, (0,), (1,))


def _call(function: str, engine: Engine, offered: Mapping[str, Any], **keywords: Any) -> PrimitiveDesc:
    """Call a descriptor function with `keywords`, and with the entries of `offered` that it has parameters for."""
    taken = {name: offered[name] for name in _parameters(function) & offered.keys()}
    pd: PrimitiveDesc = getattr(api, function)(engine, **taken, **keywords)
    return pd


@cache
def _parameters(function: str) -> set[str]:
    return set(inspect.signature(getattr(api, function)).parameters)


def _spelling(value: ConfigValue) -> str:
    """Normalize a value for a label: no spaces, and lower case except in blocked tags, where case matters."""
    text = "".join(str(value.raw).split())
    return re.sub(r"\w+", lambda word: word[0] if _BLOCKED_TAG.fullmatch(word[0]) else word[0].lower(), text)
