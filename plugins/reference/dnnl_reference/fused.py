"""Fused problems, evaluated one term after another. Each term is a whole array of its own type."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen
from dnnl_reference.elementwise import reduced
from dnnl_reference.movement import gathered, padded
from dnnl_reference.normalization import softmax
from dnnl_reference.rounding import convert, wrap
from dnnl_reference.terms import pointwise
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Fused, Reduction, Term, problem_of_term


class ReferenceFused(Reference[Fused]):
    family = Fused

    def compute(self, problem: Fused, tensors: Tensors) -> Results:
        terms = problem.terms_at({name: array.shape for name, array in tensors.items()})
        last_readers = {operand: number for number, term in enumerate(terms) for operand in term.operands}
        values: dict[int, Array] = {}
        for number, term in enumerate(terms):
            operands = [values[each] for each in term.operands]
            value = _value(term, *operands) if operands else _source(term, tensors)
            values[number] = np.broadcast_to(convert(np.asarray(value), term.dtype), _shape(term))
            values = {n: each for n, each in values.items() if last_readers.get(n, n) > number or n in problem.results}
        for position, number in enumerate(problem.results[1:], start=1):
            tensors[f"dsts[{position}]"][...] = values[number]
        return whole(values[problem.results[0]])


def _source(term: Term, tensors: Tensors) -> Array:
    if term.op == "input":
        return tensors[f"srcs[{term.parameter}]"]
    positions = np.indices(_shape(term), np.int64, sparse=True)
    return positions[term.parameter] if term.op == "index" else np.array(term.parameter, np.int64)


def _value(term: Term, x: Array, *others: Array) -> Array:
    parameter, dims = term.parameter, _shape(term)
    match term.op:
        case "expand":
            return x
        case "transpose":
            return x.transpose(parameter)
        case "reshape":
            return x.reshape(dims)
        case "slice":
            return x[np.ix_(*(start + step * np.arange(n) for (start, step), n in zip(parameter, dims, strict=True)))]
        case "concat":
            return np.concatenate([x, *others], parameter)
        case "pad":
            axes = zip(parameter.before, x.shape, dims, strict=True)
            return padded(x, [(before, total - before - own) for before, own, total in axes], *parameter[1:])
        case "gather":
            return gathered(x, others[0], parameter)
        case "reduce":
            problem = problem_of_term(term, [DataType.of(x.dtype)])
            assert isinstance(problem, Reduction)
            return (wrap if parameter.wrap else convert)(reduced(problem, x, parameter.axes), term.dtype)
        case "softmax":
            return softmax(widen(x), parameter.axes[0], parameter.algorithm, inf_as_zero=parameter.inf_as_zero)
        case "normalize":
            centred = widen(x) - (0 if parameter.is_rms else widen(x).mean(parameter.axes, keepdims=True))
            variance = np.square(centred).mean(parameter.axes, keepdims=True)
            return np.asarray(centred / np.sqrt(variance + parameter.epsilon))
    return pointwise(term, [x, *others])


def _shape(term: Term) -> tuple[int, ...]:
    return tuple(extent for extent in term.dims if isinstance(extent, int))
