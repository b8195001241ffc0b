"""Descriptors with known answers, and descriptors that must be refused."""

import json

import ml_dtypes
import numpy as np
import pytest
from support import md

from dnnl_runtime import RUNTIME_DIM, DataType, InvalidArguments, MemoryDesc, Unimplemented
from dnnl_runtime.layout import read_array, write_array


@pytest.mark.parametrize(
    ("desc", "padded_dims", "strides", "nbytes", "index", "offset"),
    [
        (md((1, 3, 2, 2), "aBcd2b"), (1, 4, 2, 2), (16, 8, 4, 2), 64, (0, 2, 1, 0), 12),
        (md((2, 17, 5, 4), "aBcd8b"), (2, 24, 5, 4), (480, 160, 32, 8), 3840, (1, 10, 2, 3), 730),
        (md((4, 3, 1, 1), "ABcd16a2b"), (16, 4, 1, 1), (64, 32, 32, 32), 256, (3, 2, 0, 0), 38),
        (md((20, 20, 3, 3), "ABcd8b16a2b"), (32, 32, 3, 3), (4608, 2304, 768, 256), 36864, (17, 5, 1, 2), 5955),
        (md((17, 5, 1, 1, 2), "ABcde16a4b"), (32, 8, 1, 1, 2), (256, 128, 128, 128, 64), 2048, (16, 4, 0, 0, 1), 448),
        (md((3, 4), strides=(8, 1)), (3, 4), (8, 1), 96, (2, 3), 19),
        (md((2, 3), strides=(3, 0)), (2, 3), (3, 0), 24, (1, 2), 3),
        (md((5,), dtype="u4"), (5,), (1,), 3, (4,), 4),
        (md(()), (), (), 4, (), 0),
    ],
    ids=str,
)
def test_queries(desc, padded_dims, strides, nbytes, index, offset):
    assert (desc.padded_dims, desc.strides, desc.nbytes, desc.offset(index)) == (padded_dims, strides, nbytes, offset)


ALIASES = {
    "nchw": "abcd",
    "nhwc": "acdb",
    "chwn": "bcda",
    "nChw16c": "aBcd16b",
    "nCdhw8c": "aBcde8b",
    "io": "ba",
    "hwio": "cdba",
    "OIhw16i16o": "ABcd16b16a",
    "hwigo": "decab",
    "Goihw16g": "Abcde16a",
    "ntc": "bac",
    "ldgoi": "abdec",
    "ldoi": "abdc",
    "x": "a",
    "axb": "acdeb",
    "aBx16b": "aBc16b",
    "OhwI24o": "Acdb24a",
}


@pytest.mark.parametrize(("alias", "tag"), ALIASES.items())
def test_aliases(alias, tag):
    rank = len({letter for letter in tag.lower() if letter.isalpha()})
    assert md((2,) * rank, alias).tag == tag


def test_equality_ignores_the_stride_of_an_axis_of_1_but_not_blocks():
    assert md((2, 1, 3, 3), "nchw") == md((2, 1, 3, 3), "nhwc")
    assert md((1, 8, 1, 1), "nChw8c") != md((1, 8, 1, 1), "nchw")
    assert len({md((2,)), md((2,), "any"), md((2,), offset0=1), md((2,), dtype="s32")}) == 4


def test_a_submemory_at_the_end_keeps_the_padding():
    view = md((2, 17, 5, 4), "aBcd8b").submemory((1, 9, 5, 4), (1, 8, 0, 0))
    assert (view.offset0, view.padded_dims) == (640, (1, 16, 5, 4))


def test_reshape_and_permute():
    assert md((6, 2), "ba").reshape((2, 3, 2)).strides == (3, 1, 6)
    assert md((1, 15, 12), "aBc8b").reshape((1, 15, 3, 4)).tag == "aBcd8b"
    assert md((0, 6)).reshape((0, 2, 3)) == md((0, 2, 3))
    assert md((2, 3, 4, 5), "acdb").permute_axes((0, 3, 1, 2)) == md((2, 4, 5, 3))
    assert md((2, 3), "any").permute_axes((1, 0)).reshape((6,)) == md((6,), "any")


def test_descriptors_without_bytes():
    assert (md((2, 3), "any").nbytes, md((2, 3), "any").format_kind, md((2, 0)).nbytes) == (0, "any", 0)
    unknown = md((3, RUNTIME_DIM))
    assert (unknown.nbytes, unknown.strides, str(unknown)) == (RUNTIME_DIM, (RUNTIME_DIM, 1), "3x? f32 ab")
    for desc in (unknown, md((2, 3), "any"), md((RUNTIME_DIM, 4), strides=(RUNTIME_DIM, 1))):
        assert MemoryDesc.deserialize(desc.serialize()) == desc


def test_a_runtime_stride_does_not_promise_density():
    assert md((RUNTIME_DIM, 4)).is_dense and not md((4, RUNTIME_DIM)).is_dense


def test_four_bit_elements_pair_up_low_nibble_first():
    buffer, desc = np.full(3, 0xFF, np.uint8), md((6,), dtype="s4").submemory((3,), (1,))
    write_array(buffer, desc, np.array([1, -2, 3], ml_dtypes.int4))
    assert buffer.tolist() == [0x1F, 0x3E, 0xFF] and read_array(buffer, desc).tolist() == [1, -2, 3]


@pytest.mark.parametrize("dtype", DataType)
def test_a_type_has_three_spellings(dtype):
    assert DataType.of(dtype.upper()) is DataType.of(dtype.numpy) is DataType.of(dtype.numpy.name) is dtype


def test_a_descriptor_is_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        md((2,)).dims = (3,)
    with pytest.raises(AttributeError, match="immutable"):
        del md((2,)).dims


def stored(**changes):
    document = json.loads(md((2, 3), strides=(4, 1)).serialize())
    document["version"] = changes.pop("version", document["version"])
    document["chain"][0].update(changes)
    return json.dumps(document).encode()


BLOCKED = md((2, 20), "aB8b")
MISTAKES = {
    "must not be negative": lambda: md((2, -1)),
    "expected a sequence of integers": lambda: md((2.0, 3)),
    "the limit is 12": lambda: md((1,) * 13),
    "overflows 64 bits": lambda: md((2**31, 2**31)),
    "did you mean 'bf16'": lambda: md((2,), dtype="bf61"),
    "foreign byte order": lambda: md((2,), dtype=np.dtype("f4").newbyteorder()),
    "is malformed": lambda: md((2, 3), "ab8"),
    "names an axis twice": lambda: md((2, 3), "aa"),
    "has unknown axes": lambda: md((2, 3), "ac"),
    "has 4 axes, but the dims have 2": lambda: md((2, 3), "nchw"),
    "exactly the axes that have inner blocks": lambda: md((2, 3), "ab8b"),
    "a block of size 0": lambda: md((2, 3), "aB0b"),
    "either a tag or strides": lambda: md((2, 3), "ab", strides=(3, 1)),
    "do not match the 2 axes": lambda: md((2, 3), strides=(1,)),
    "strides (2, 1) overlap": lambda: md((2, 3), strides=(2, 1)),
    "strides (-3, 1) must not be negative": lambda: md((2, 3), strides=(-3, 1)),
    "an axis below 2": lambda: md((2, 3), inner_blocks=[(4, 2)]),
    "split a byte": lambda: md((2, 3), dtype="u4"),
    "offset0 is -1": lambda: md((2,), offset0=-1),
    "has no layout yet": lambda: md((2,), "any").strides,
    "outside the padded dims": lambda: BLOCKED.offset((0, 24)),
    "reach outside": lambda: BLOCKED.submemory((1, 8), (2, 0)),
    "the volumes differ": lambda: md((6,)).reshape((5,)),
    "not dense in logical order": lambda: md((6, 2), "ba").reshape((12,)),
    "axis 1 is blocked": lambda: BLOCKED.reshape((40,)),
    "length 0 can only be carried over": lambda: md((0, 3)).reshape((3, 0)),
    "each of 2 axes once": lambda: BLOCKED.permute_axes((0, 0)),
    "not a serialized MemoryDesc": lambda: MemoryDesc.deserialize(b"[]"),
    "format version 2": lambda: MemoryDesc.deserialize(stored(version=2)),
    "do not fit dims": lambda: MemoryDesc.deserialize(stored(padded_dims=[2, 2])),
    "strides (1, 1) overlap": lambda: MemoryDesc.deserialize(stored(strides=[1, 1])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(InvalidArguments) as raised:
        MISTAKES[message]()
    assert message in str(raised.value)


@pytest.mark.parametrize(("extent", "start"), [(8, 4), (12, 0)])
def test_a_submemory_cannot_cut_through_blocks(extent, start):
    with pytest.raises(Unimplemented, match="cut through the blocks of 8"):
        BLOCKED.submemory((2, extent), (0, start))


def test_padded_rows_of_half_bytes_have_no_tag():
    desc = MemoryDesc((2, 65), "f4_e2m1", strides=(66, 1))
    assert (desc.tag, desc.is_dense, str(desc)) == (None, False, "2x65 f4_e2m1 strides (66, 1)")
