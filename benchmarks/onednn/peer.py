"""A primitive of oneDNN's, with its memories."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_void_p

import numpy as np

import dnnl_runtime as dnnl
from benchmarks.onednn.descriptors import argument_number, describe
from benchmarks.onednn.library import ENGINE, STREAM, call, create, desc, library
from dnnl_runtime.plugin import Problem, Rnn

_QUERY_IMPL, _QUERY_ARGUMENT, _WORKSPACE = 8, 255, 64
_ALLOCATE = c_void_p(-1)


class _Argument(ctypes.Structure):
    _fields_ = (("number", c_int), ("memory", c_void_p))


def _packed(memories: dict[int, c_void_p]) -> tuple[int, ctypes.Array[_Argument]]:
    return len(memories), (_Argument * len(memories))(*(_Argument(*entry) for entry in memories.items()))


class Peer:
    """oneDNN's way with one of our problems. The inputs go once into the layouts that it chose.

    A backward pass takes its forward peer, which must have run, as `hint`.
    """

    def __init__(self, problem: Problem, inputs: dict[str, np.ndarray], hint: Peer | None = None) -> None:
        self._problem, self._pd = problem, describe(problem, inputs, hint and hint._problem, hint and hint._pd)
        name = ctypes.c_char_p()
        call("primitive_desc_query", self._pd, _QUERY_IMPL, 0, byref(name))
        self.impl = (name.value or b"").decode()
        self._memories: dict[int, c_void_p] = {}
        self._hosts: dict[str, dnnl.Memory] = {}
        self._descs = {**(hint._problem.tensors if hint else {}), **problem.arguments}
        for argument in self._descs:
            self._place(argument, inputs.get(argument))
        if workspace := self._chosen(_WORKSPACE):
            self._memories[_WORKSPACE] = (
                hint._memories[_WORKSPACE] if hint else create("memory_create", workspace, ENGINE, _ALLOCATE)
            )
        self._primitive = create("primitive_create", self._pd)
        self._call = (self._primitive, STREAM, *_packed(self._memories))

    def run(self) -> None:
        library.dnnl_primitive_execute(*self._call)

    def results(self) -> dict[str, np.ndarray]:
        """Run once. A workspace is oneDNN's own affair."""
        call("primitive_execute", *self._call)
        names = [name for name in self._problem.output_names if name != "workspace"]
        for name in names:
            self._reorder(name, outward=True)
        return {name: self._hosts[name].numpy() for name in names}

    def close(self) -> None:
        for memory in self._memories.values():
            call("memory_destroy", memory)
        call("primitive_destroy", self._primitive)

    def _chosen(self, number: int) -> c_void_p | None:
        found = c_void_p(library.dnnl_primitive_desc_query_md(self._pd, _QUERY_ARGUMENT, number))
        return found if found and library.dnnl_memory_desc_get_size(found) else None

    def _place(self, name: str, values: np.ndarray | None) -> None:
        ours, (field, _, part) = self._descs[name], name.removesuffix("]").partition("[")
        is_prelu = field == "post_ops" and argument_number(self._problem, name) % 64 == 33
        self._hosts[name] = host = dnnl.Memory(ours if is_prelu else dnnl.MemoryDesc(ours.dims, ours.dtype))
        host.write(np.zeros(ours.dims) if values is None else values)
        if isinstance(sparse := getattr(self._problem, field, None), dnnl.SparseDesc):
            if part == list(sparse.parts)[-1]:
                handles = (c_void_p * 3)(*(self._hosts[f"{field}[{each}]"].storage.address for each in sparse.parts))
                self._memories[argument_number(self._problem, field)] = create(
                    "memory_create_v2", desc(sparse), ENGINE, 3, handles
                )
        elif name != "workspace":
            number = argument_number(self._problem, name)
            if is_prelu or self._is_direct(name) or not (chosen := self._chosen(number)):
                self._memories[number] = self._wrapped(name)
            else:
                self._memories[number] = create("memory_create", chosen, ENGINE, _ALLOCATE)
                self._reorder(name, outward=False)

    def _is_direct(self, name: str) -> bool:
        """Whether it takes our own row-major memory. It cannot copy 4-bit elements."""
        return name in self._problem.attribute_values or self._descs[name].dtype.bits < 8

    def _wrapped(self, name: str) -> c_void_p:
        host = self._hosts[name]
        flat = dnnl.MemoryDesc(host.desc.dims or (1,), host.desc.dtype)
        return create("memory_create", desc(flat), ENGINE, c_void_p(host.storage.address))

    def _reorder(self, name: str, *, outward: bool) -> None:
        number = argument_number(self._problem, name)
        if self._is_direct(name) or not (chosen := self._chosen(number)):
            return
        ends = [(desc(self._hosts[name].desc), self._wrapped(name)), (chosen, self._memories[number])]
        (src_desc, src), (dst_desc, dst) = ends[::-1] if outward else ends
        attributes = c_void_p()
        if isinstance(self._problem, Rnn) and name.startswith("weights"):  # Packing int8 weights needs their scales.
            call("primitive_desc_get_attr", self._pd, byref(attributes))
        pd = create("reorder_primitive_desc_create", src_desc, ENGINE, dst_desc, ENGINE, attributes)
        call("primitive_execute", create("primitive_create", pd), STREAM, *_packed({1: src, 17: dst}))
        call("stream_wait", STREAM)
