"""Format tags such as `aBcd8b`, and their aliases such as `nChw8c`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from dnnl_runtime.errors import InvalidArguments, check

LETTERS = "abcdefghijkl"
MAX_BLOCKS = 12

_SYNTAX = re.compile(r"([a-zA-Z]{1,13})((?:[0-9]{1,9}[a-z])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")

# The axes of an alias are a permutation of one of these strings, each of which is in logical order.
_SPATIAL = ("", "w", "hw", "dhw")
_ALIAS_AXES = {
    frozenset(axes): axes
    for axes in (
        *(head + tail for head in ("nc", "oi", "goi") for tail in _SPATIAL),
        *("tn", "tnc", "ldnc", "ldigo", "ldio", "ldgo"),
    )
}
# The six oneDNN aliases whose letters do not match their actual layout.
_IRREGULAR = {
    "OhwI24o": "Acdb24a",
    "OhwI32o": "Acdb32a",
    "gOhwI24o": "aBdec24b",
    "gOhwI32o": "aBdec32b",
    "gIOhw2i8o16i2o": "aBCde2c8b16c2b",
    "gIOdhw2i8o16i2o": "aBCdef2c8b16c2b",
}


class Block(NamedTuple):
    """An inner block: `8b` is `Block(size=8, axis=1)`."""

    size: int
    axis: int


class Tag(NamedTuple):
    """A dense layout: the order of the axes and then the inner blocks, both outermost first."""

    order: tuple[int, ...]
    blocks: tuple[Block, ...] = ()

    @staticmethod
    def parse(text: str, rank: int) -> Tag:
        """Read a tag or an alias. `x` stands for the axes that are not named, as in `axb`."""
        check(isinstance(text, str), f"tag is {text!r}, expected a string such as 'abcd' or 'nhwc'")
        return _parse(text.strip(), rank)

    def __str__(self) -> str:
        blocked = {block.axis for block in self.blocks}
        outer = (LETTERS[axis].upper() if axis in blocked else LETTERS[axis] for axis in self.order)
        return "".join(outer) + "".join(f"{size}{LETTERS[axis]}" for size, axis in self.blocks)


@lru_cache(maxsize=1024)
def _parse(text: str, rank: int) -> Tag:
    if not text and not rank:
        return Tag(())
    match = _SYNTAX.fullmatch(_IRREGULAR.get(text, text))
    if not match:
        raise InvalidArguments(f"tag {text!r} is malformed: expected a letter per axis, then blocks, as in 'aBcd8b'")
    outer, blocks = _expand_x(match[1], rank), _BLOCK.findall(match[2])
    names = outer.lower()
    check(len(set(names)) == len(names), f"tag {text!r} names an axis twice")
    axes = LETTERS[: len(names)] if set(names) == set(LETTERS[: len(names)]) else _ALIAS_AXES.get(frozenset(names))
    if axes is None:
        raise InvalidArguments(
            f"tag {text!r} has unknown axes: expected the letters {LETTERS[:rank]!r} in any order,"
            " or an alias such as 'nchw', 'nhwc' or 'oihw'"
        )
    check(len(axes) == rank, f"tag {text!r} has {len(axes)} axes, but the dims have {rank}")
    check(len(blocks) <= MAX_BLOCKS, f"tag {text!r} has more than {MAX_BLOCKS} inner blocks")
    check(all(int(size) for size, _ in blocks), f"tag {text!r} has a block of size 0")
    check(
        {letter.lower() for letter in outer if letter.isupper()} == {letter for _, letter in blocks},
        f"tag {text!r} must write in upper case exactly the axes that have inner blocks, as in 'aBcd8b'",
    )
    return Tag(tuple(map(axes.index, names)), tuple(Block(int(size), axes.index(name)) for size, name in blocks))


def _expand_x(outer: str, rank: int) -> str:
    if outer.count("x") != 1 or not set(outer.lower()) <= set(LETTERS + "x"):
        return outer
    named = len(outer) - 1
    within_rank = "".join(letter for letter in outer if letter not in LETTERS[rank:named])
    return within_rank.replace("x", LETTERS[named:rank])
