"""The memory of a process that decodes 4,000 tokens, and its time to the first two."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.resident import resident_bytes

_TOKENS = (500, 1000, 2000, 4000)


def report(name: str) -> None:
    from benchmarks.decoding import files
    from benchmarks.decoding.llama import SHAPES

    path, shape = files.onnx_file(name, "int4"), SHAPES[name]
    sizes = files.weight_bytes(path), 2 * shape.layers * shape.kv_heads * shape.depth * 4
    with tempfile.TemporaryDirectory() as folder:
        for title, tokens in (("empty cache", 0), ("warm cache", _TOKENS[-1])):
            print(f"{name}, {title}:", flush=True)
            command = [sys.executable, "-m", __name__, str(path), *map(str, (*sizes, tokens, time.time()))]
            subprocess.run(command, env=os.environ | {"DNNL_CACHE_DIR": folder}, check=True)


def _measure(path: Path, weights: int, per_token: int, tokens: int, start: float) -> None:
    from benchmarks.decoding.decoders import WithState

    before, decoder = resident_bytes("VmRSS"), WithState(path)
    decoder.feed(range(3, 19))
    first = time.time() - start
    decoder.feed([19])
    print(f"    first token after {first:.2f} s, second after {time.time() - start:.2f} s")
    print(f"    weights {weights / 1e6:.0f} MB, peak {resident_bytes() / 1e6:.0f}, Python and NumPy {before / 1e6:.0f}")
    while decoder.length < tokens:
        decoder.feed([decoder.length])
        if decoder.length in _TOKENS:
            needed, now, peak = weights + per_token * decoder.length, resident_bytes("VmRSS"), resident_bytes()
            print(
                f"    {decoder.length} tokens: {now / 1e6:.0f} MB, of which {(now - needed) / 1e6:.1f} are neither "
                f"weights nor cache; the peak is {peak / needed:.2f} times those two"
            )


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))
