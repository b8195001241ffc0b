"""Changes that keep most of an input's structure. Changing bytes seldom gets past the first check of a parser."""

from __future__ import annotations

import copy
import json
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.graph import OP_KINDS

_ODD_VALUES = (None, True, 0, 1, -1, 2, 7, 2**31, 2**62, 2**63, RUNTIME_DIM, 10**400, 0.5, float("nan"), float("inf"))
_ODD_TEXTS = ("", "any", "undef", "opaque", "s4", "bf16", "boolean", "NXC", "same_upper", "\ud800")
_ODD_NUMBERS = [*b"0 1 2 3 -1 13 64 0.5 1e39 1e999 inf nan 2147483648 999999999999".split(), b"9" * 5000]
_ODD_WORDS = [*b"any undef scalar s4 s64 f64 boolean aB8b csr true [] {} 1979-05-27 \x00 \xc2\xb2".split(), b""]
_PIECES = (rb"-?[0-9]+", rb"[A-Za-z_]\w*", rb"[^\s:,=+]+", rb'"[^"]*"', rb"\S+", rb".+")


def with_another_piece(text: bytes, seeds: Sequence[bytes], dice: random.Random) -> bytes:
    """A number, a name, a field, a word or a line gives way to one of a seed or to an odd one, or gets a neighbour."""
    pattern = dice.choice(_PIECES)
    old = dice.choice([*re.finditer(pattern, text)] or [re.match(b"", text)])
    odd = dice.choice(_ODD_NUMBERS if pattern == _PIECES[0] else _ODD_WORDS)
    known = dice.choice(re.findall(pattern, dice.choice(seeds)) or [odd])
    new = dice.choice([odd, known, known, old[0] + dice.choice([b" ", b"\n", b":", b"x", b"+", b","]) + known])
    return text[: old.start()] + new + text[old.end() :]


def with_another_value(text: bytes, dice: random.Random) -> bytes:
    """One value of a JSON text is replaced, repeated or dropped."""
    root = [json.loads(text)]
    places = list(_places(root))
    (holder, key), (other, other_key) = dice.choice(places), dice.choice(places)
    odd = dice.choice([*_ODD_VALUES, *_ODD_TEXTS])
    match dice.randrange(6):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(holder[key])
        case _ if key == "kind":
            holder[key] = dice.choice(OP_KINDS)
        case _:
            holder[key] = dice.choice([odd, odd, odd, [odd], [], {}, copy.deepcopy(other[other_key])])
    return json.dumps(root[0]).encode()


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])
