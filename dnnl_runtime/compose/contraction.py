"""Matmuls and convolutions inside composed primitives: on the plugin's kernels if they accept, else as formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dnnl_runtime.compose.panels import multiply_in_panels, suits_panels
from dnnl_runtime.compose.script import Reader, Script, describe
from dnnl_runtime.compose.sliding import Window
from dnnl_runtime.formula import (
    Int,
    Point,
    Tensor,
    Value,
    ceil_div,
    estimate,
    flat,
    greatest,
    least,
    total,
    unravel,
    var,
    variables,
)
from dnnl_runtime.formula.loops import MOST_PLAIN_TERMS
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems import Attributes, Convolution, Matmul, Problem, SumOp, WindowAxis

_SHARED_TYPES = ("f32", "f16", "bf16", "s8", "u8")
_FEW_ROWS, _FEW_ROWS_FOR_A_GATHER = 2, 6


class Operand(NamedTuple):
    """An operand of a product: an existing tensor, or a formula that is stored only if a plugin's kernel needs it."""

    dims: Point
    read: Reader
    tensor: Tensor | None = None

    @staticmethod
    def of(tensor: Tensor) -> Operand:
        return Operand(tensor.dims, tensor.__getitem__, tensor if tensor.dtype in _SHARED_TYPES else None)


class Contractor(NamedTuple):
    """Adds matmuls and convolutions to a script.

    A product is returned as a function from a position to its sum, or as None if it was already written to `into`.
    """

    script: Script
    kind: str
    """The kind in which the sums are accumulated, such as "f32" or "s32"."""
    modes: Attributes
    may_call: bool = True
    """Whether the plugin's kernels may do the work."""
    padding_rule: str | None = None
    """The padding rule of a convolution whose padding depends on its runtime size."""
    algorithm: str = "direct"
    """The algorithm to request from the plugin's convolution."""

    def matmul(
        self, a: Operand, b: Operand, dims: Point, into: Tensor | None = None, *, adds: bool = False
    ) -> Reader | None:
        """Multiply a by b, giving a result of `dims`. With `adds`, a result written to `into` is added to it."""
        attrs = replace(self.modes, post_ops=(SumOp(1.0),) * adds)
        dst = into.desc if into else describe(dims, self.kind)
        problem = Matmul(src=self._desc(a), weights=self._desc(b), bias=None, dst=dst, attrs=attrs)
        if sums := self._on_plugin(problem, a, b, dims, into):
            return None if into else sums.__getitem__
        depth = b.dims[-2] if isinstance(b.dims[-2], int) else a.dims[-1]

        def formula(at: Point) -> Value:
            *batch, row, column = at
            left, right = [*_batch(a, batch), row], _batch(b, batch)
            return sum_in_blocks(depth, lambda k: self._product(a.read([*left, k]), b.read([*right, k, column])))

        if not (self.may_call and self.kind == "f32" and suits_panels(self.script, dims, depth)):
            return formula
        sums = into if into and not adds and not into.desc.inner_blocks else self.script.temporary(dims)
        rows = dims[-2]
        if not isinstance(rows, int):
            # With few rows, copying b into panels does not pay. So emit a direct stage as well as the one with panels.
            # In each execution, one of the two has no rows.
            few = _FEW_ROWS if b.tensor and b.tensor.desc.strides[-1] == 1 else _FEW_ROWS_FOR_A_GATHER
            is_many = least(greatest(rows - few, 0), 1)
            at = variables("i", [*dims[:-2], least(rows, few * (1 - is_many)), dims[-1]])
            self.script.run(at, sums.store(at, formula(at)))
            rows *= is_many
        multiply_in_panels(
            self.script,
            lambda batch, row, k: a.read([*_batch(a, batch), row, k]).to("f32"),
            lambda batch, k, column: b.read([*_batch(b, batch), k, column]).to("f32"),
            *(depth, rows, sums, dims),
        )
        return None if sums is into else sums.__getitem__

    def packed(self, rows: int, b: Operand) -> Operand:
        """Copy the matrix b into the layout that the plugin's matmul prefers for a src with that many rows."""
        src, dst = MemoryDesc((rows, estimate(b.dims[0]))), MemoryDesc((rows, estimate(b.dims[1])))
        plan = self.script.plan_product(Matmul(src=src, weights=describe(b.dims, "f32"), bias=None, dst=dst))
        return Operand.of(self._written(b, plan.problem.weights if plan else dst))

    def correlate(
        self, image: Operand, weights: Operand, axes: Sequence[WindowAxis], into: Tensor | None = None
    ) -> Reader | None:
        """Convolve an image [mb, g * c, input...] with weights [g, d, c, kernel...] to [mb, g * d, output...]."""
        groups, width, depth = weights.dims[:3]
        dims = [image.dims[0], groups * width, *(axis.output for axis in axes)]
        stated = [
            WindowAxis(*(n if isinstance(n, int) else RUNTIME_DIM for n in (extent, *axis[1:])))
            for axis, extent in zip(axes, image.dims[2:], strict=True)
        ]
        attempts = [(image, into)]
        if any(not isinstance(dim, int) for dim in dims):
            # With runtime dims, a kernel may accept few layouts. So retry with a temporary for dst, and then for src
            # too.
            attempts += [(image, None), (image._replace(tensor=None), None)]
        for src, dst in attempts:
            problem = Convolution(
                src=self._desc(src, "axb"),
                weights=self._desc(weights),
                bias=None,
                dst=dst.desc if dst else describe(dims, self.kind, "axb"),
                axes=tuple(stated),
                padding_rule=self.padding_rule,
                algorithm=self.algorithm,
                prop_kind="forward_inference",
                attrs=self.modes,
            )
            if sums := self._on_plugin(problem, src, weights, dims, dst):
                return None if dst else sums.__getitem__

        def formula(at: Point) -> Value:
            window, k, group = Window.of_output(axes, at[2:]), var("k", depth), at[1] // width
            term = self._product(
                image.read([at[0], group * depth + k, *window.inputs]),
                weights.read([group, at[1] % width, k, *window.taps]),
            )
            return total([*window.over, k], term.only(window.inside))

        return formula

    def scatter(
        self, image: Operand, weights: Operand, axes: Sequence[WindowAxis], into: Tensor | None = None
    ) -> Reader | None:
        """Compute the transpose of `correlate`, that is, a deconvolution.

        An image [mb, g * c, output...] and weights [g, d, c, kernel...] give [mb, g * d, input...].
        """
        (groups, width, depth), kernel = weights.dims[:3], [axis.kernel for axis in axes]
        is_dense = all(axis.stride == 1 and max(axis.before, axis.after) < axis.reach for axis in axes)
        if is_dense and all(axis.output not in (0, 1) for axis in axes):
            flipped = Operand(
                weights.dims,
                lambda at: weights.read([*at[:3], *(n - 1 - k for n, k in zip(kernel, at[3:], strict=True))]),
            )
            mirrored = [
                a._replace(input=a.output, before=a.reach - 1 - a.before, after=a.reach - 1 - a.after) for a in axes
            ]
            return self.correlate(image, flipped, mirrored, into)

        # With strides, most taps would contribute nothing to a given result. So a 1x1 convolution multiplies each pixel
        # of the image by all taps, and each result then sums the products that belong to it.
        taps, columns = math.prod(kernel), None
        if depth != 1 and all(axis.output for axis in axes):
            by_tap = Operand(
                [groups, taps * width, depth, *[1] * len(axes)],
                lambda at: weights.read([at[0], at[1] % width, at[2], *unravel(at[1] // width, kernel)]),
            )
            columns = self.correlate(image, by_tap, [WindowAxis(axis.output) for axis in axes])

        def formula(at: Point) -> Value:
            window, group, k = Window.of_input(axes, at[2:]), at[1] // width, var("k", 1 if columns else depth)
            if columns:
                term = columns(
                    [at[0], (group * taps + flat(window.taps, kernel)) * width + at[1] % width, *window.outputs]
                )
            else:
                term = self._product(
                    image.read([at[0], group * depth + k, *window.outputs]),
                    weights.read([group, at[1] % width, k, *window.taps]),
                )
            return total([*window.over, k], term.only(window.inside))

        return formula

    def by_taps(self, large: Operand, small: Operand, groups: int, axes: Sequence[WindowAxis]) -> Reader:
        """Compute a weights gradient [g, d, c, kernel...] from [mb, g * c, input...] and [mb, g * d, output...].

        This is a convolution in which batch and channels trade places, as do kernel and output, and stride and
        dilation.
        """
        mb, depth, width = estimate(large.dims[0]), estimate(large.dims[1]) // groups, estimate(small.dims[1]) // groups
        is_open = not all(isinstance(dim, int) for dim in (*large.dims, *small.dims))
        needed = [(axis.output - 1) * axis.stride + axis.reach - axis.before for axis in axes]

        def formula(at: Point) -> Value:
            image, outputs = var("image", large.dims[0]), variables("output", (axis.output for axis in axes))
            window = Window.between(axes, outputs, at[3:])
            term = self._product(
                large.read([image, at[0] * depth + at[2], *window.inputs]),
                small.read([image, at[0] * width + at[1], *outputs]),
            )
            return total([image, *outputs], term.only(window.inside))

        if is_open or depth == 1 or not mb or min(needed) < 1 or not all(axis.output for axis in axes):
            return formula
        results = groups * width * depth * math.prod(axis.kernel for axis in axes)
        chunks = max(n for n in range(1, min(mb, self.script.sizing.busy_points * 8 // results + 1) + 1) if not mb % n)
        images = mb // chunks  # Each chunk of the batch becomes a separate group, which gives more parallel work.
        swapped = [
            WindowAxis(min(a.input, n), a.output, a.dilation, a.stride, a.before, max(n - a.input, 0))
            for a, n in zip(axes, needed, strict=True)
        ]
        sums = self.correlate(
            Operand(
                [depth, groups * mb, *(axis.input for axis in swapped)],
                lambda at: large.read([at[1] % mb, at[1] // mb * depth + at[0], *at[2:]]),
            ),
            Operand(
                [groups * chunks, width, images, *small.dims[2:]],
                lambda at: small.read([at[0] % chunks * images + at[2], at[0] // chunks * width + at[1], *at[3:]]),
            ),
            swapped,
        )
        assert sums
        chunk = var("part", chunks)
        return lambda at: total([chunk], sums([at[2], (at[0] * chunks + chunk) * width + at[1], *at[3:]]))

    def _product(self, a: Value, b: Value) -> Value:
        return a.to(self.kind) * b.to(self.kind)

    def _is_ready(self, operand: Operand) -> bool:
        return operand.tensor is not None and operand.tensor.dtype.is_float == (self.kind == "f32")

    def _desc(self, operand: Operand, open_tag: str | None = None) -> MemoryDesc:
        if operand.tensor and self._is_ready(operand):
            return operand.tensor.desc
        return describe(operand.dims, self.kind, open_tag)

    def _on_plugin(self, problem: Problem, a: Operand, b: Operand, dims: Point, into: Tensor | None) -> Tensor | None:
        plan = self.script.plan_product(problem) if self.may_call and self.kind in ("f32", "s32") else None
        if plan is None:
            return None
        descs, tensors = plan.problem.arguments, {}
        for name, operand in (("src", a), ("weights", b)):
            tensors[name] = (
                operand.tensor if operand.tensor and self._is_ready(operand) else self._written(operand, descs[name])
            )
        tensors["dst"] = into or self.script.temporary(dims, self.kind, descs["dst"])
        self.script.call(plan, tensors)
        return tensors["dst"]

    def _written(self, operand: Operand, like: MemoryDesc) -> Tensor:
        tensor = self.script.temporary(operand.dims, self.kind, like)
        self.script.fill(tensor, operand.read)
        self.script.zero_padding(tensor)
        return tensor


def sum_in_blocks(count: Int, term: Callable[[Int], Value]) -> Value:
    """Sum `term(k)` for k below `count`. Summing in short blocks first reduces the rounding error."""
    block = var("block", ceil_div(count, MOST_PLAIN_TERMS))
    step = var("term", least(MOST_PLAIN_TERMS, count - block * MOST_PLAIN_TERMS))
    return total([block], total([step], term(block * MOST_PLAIN_TERMS + step)))


def _batch(operand: Operand, batch: Point) -> list[Int]:
    """Return the operand's batch indices, with 0 on each axis of size 1, which broadcasts."""
    return [at * least(greatest(dim - 1, 0), 1) for at, dim in zip(batch, operand.dims, strict=False)]
