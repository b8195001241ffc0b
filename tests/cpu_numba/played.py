"""Instructions that the host may lack, in terms of those that it has."""

import contextlib

from dnnl_cpu_numba.ir import amx, dots


def byte_dots(total, a, b, is_a_signed, is_b_signed):
    def byte(words, up, is_signed):
        return (words << up) >> 24 if is_signed else (words << up).shifted_down(24)

    for up in (0, 8, 16, 24):
        total += byte(a, up, is_a_signed) * byte(b, up, is_b_signed)
    return total


def bf16_dots(total, a, b):
    for half in (lambda words: words << 16, lambda words: words & 0xFFFF0000):
        total = half(a).cast("bitcast", "float").fma(half(b).cast("bitcast", "float"), total)
    return total


def play_byte_dots(monkeypatch):
    monkeypatch.setattr(dots, "of_bytes", lambda *vectors: byte_dots(*vectors, False, True))
    monkeypatch.setattr(dots, "of_signed_bytes", lambda *vectors: byte_dots(*vectors, True, True))


class PlayedAmx:
    """The registers as memory on the stack."""

    def __init__(self, monkeypatch):
        self.rooms = {}
        for name in ("configured", "zero", "load", "store", "add_product"):
            monkeypatch.setattr(amx, name, getattr(self, name))

    @contextlib.contextmanager
    def configured(self, v):
        yield

    def row(self, v, register, row):
        if v not in self.rooms:
            self.rooms[v] = v.stack(8 * 256, "i32")
        return self.rooms[v] + (register * 256 + row * 16)

    def zero(self, v, register):
        with v.loop(16) as row:
            self.row(v, register, row).store(v.splat(0, "i32"))

    def load(self, register, first, stride, streams=False):
        with first.fn.loop(16) as row:
            words = (first.to("i8") + row * stride).to("i32").load()
            self.row(first.fn, register, row).store(words)

    def store(self, register, first, stride):
        with first.fn.loop(16) as row:
            (first.to("i8") + row * stride).to("i32").store(self.row(first.fn, register, row).load())

    def add_product(self, v, total, a, b, dtype):
        with v.loop(16) as row, v.loop(16) as step:
            left, right = (self.row(v, a, row) + step).broadcast(), self.row(v, b, step).load()
            sums = self.row(v, total, row).load()
            if dtype == "bf16":
                sums = bf16_dots(sums.reinterpreted("float"), left, right).reinterpreted("i32")
            else:
                sums = byte_dots(sums, left, right, dtype == "s8", True)
            self.row(v, total, row).store(sums)
