"""The layout algebra against offsets that were worked out by brute force."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.layouts import layouts, shapes, strided, tag_text, tagged, tags, views

from dnnl_runtime import InvalidArguments, MemoryDesc
from dnnl_runtime.layout import describe_array, read_array, write_array


def offsets_of(desc, dims=None):
    dims = desc.padded_dims if dims is None else dims
    return np.reshape([desc.offset(index) for index in np.ndindex(*dims)], dims)


@given(layouts())
def test_offsets(layout):
    assert layout.desc.padded_dims == layout.offsets.shape
    assert np.array_equal(offsets_of(layout.desc), layout.offsets)


@given(tagged())
def test_a_tag_fills_its_bytes(layout):
    assert layout.desc.is_dense
    assert layout.desc.nbytes == 4 * layout.desc.span == 4 * layout.offsets.size


@given(layouts())
def test_the_span_holds_every_element(layout):
    desc = layout.desc
    assert layout.offsets.min() == desc.offset0
    assert layout.offsets.max() < desc.offset0 + desc.span <= desc.offset0 + desc.nbytes // 4


@given(views(tagged()))
def test_a_view_spans_no_more_than_its_parent(layout):
    assert layout.desc.offset0 + layout.desc.span <= layout.desc.parent.span


@given(layouts())
def test_only_what_has_no_gaps_is_dense(layout):
    has_gaps = np.ptp(layout.offsets) + 1 != layout.offsets.size
    assert not (has_gaps and layout.desc.is_dense)
    assert has_gaps or layout.desc.is_dense or layout.desc.inner_blocks


@given(shapes(min_extent=0), st.data())
def test_a_tag_comes_back(dims, data):
    text = tag_text(*data.draw(tags(len(dims))))
    desc = MemoryDesc(dims, "f32", text)
    assert desc.tag == text
    from_strides = MemoryDesc(dims, "f32", strides=desc.strides, inner_blocks=desc.inner_blocks)
    assert from_strides == desc == MemoryDesc(dims, "f32", from_strides.tag)
    assert hash(from_strides) == hash(desc)


@given(shapes(), st.data())
def test_layouts_are_equal_when_their_offsets_and_blocks_are(dims, data):
    a, b = (data.draw(tagged(dims) | strided(dims)) for _ in range(2))
    same_offsets = np.array_equal(a.offsets, b.offsets)
    if a.desc == b.desc:
        assert same_offsets and hash(a.desc) == hash(b.desc)
    elif not a.desc.inner_blocks and not b.desc.inner_blocks:
        assert not same_offsets


@given(layouts(), st.data())
def test_permute_axes(layout, data):
    permutation = data.draw(st.permutations(range(layout.desc.ndims)))
    inverse = np.argsort(permutation)
    permuted = layout.desc.permute_axes(permutation)
    assert np.array_equal(offsets_of(permuted), layout.offsets.transpose(inverse))
    assert permuted.permute_axes(inverse) == layout.desc
    assert permuted.is_dense == layout.desc.is_dense


@st.composite
def refactorings(draw, dims):
    """Dims of the same volume: the prime factors, in their order or shuffled, regrouped, with axes of 1 put in."""
    factors = [factor for extent in dims for factor in {4: (2, 2), 6: (2, 3)}.get(extent, (extent,))]
    new = []
    for factor in draw(st.just(factors) | st.permutations(factors)):
        if new and draw(st.booleans()):
            new[-1] *= factor
        else:
            new.append(factor)
    for _ in range(draw(st.integers(0, 2))):
        new.insert(draw(st.integers(0, len(new))), 1)
    return tuple(new)


def has_strides(offsets):
    return all(len(np.unique(np.diff(offsets, axis=axis))) <= 1 for axis in range(offsets.ndim))


@given(layouts(), st.data())
def test_a_reshape_moves_nothing_and_is_refused_only_if_it_would(layout, data):
    dims = data.draw(refactorings(layout.desc.dims))
    want = layout.logical.reshape(dims)
    try:
        reshaped = layout.desc.reshape(dims)
    except InvalidArguments:
        assert layout.desc.inner_blocks or not has_strides(want)
    else:
        assert np.array_equal(offsets_of(reshaped, dims), want)
        assert sorted(offsets_of(reshaped).flat) == sorted(layout.offsets.flat)


@given(layouts(), st.data())
def test_insert_axes(layout, data):
    position = data.draw(st.integers(0, layout.desc.ndims))
    want = np.expand_dims(layout.offsets, (position, position + 1))
    assert np.array_equal(offsets_of(layout.desc.insert_axes(position, 2)), want)


@given(layouts())
def test_any_resolves_to_a_dense_layout_in_the_same_order(layout):
    desc = layout.desc
    dense = MemoryDesc(desc.dims, "f32", "any").resolve(desc)
    assert dense.is_dense and dense.inner_blocks == desc.inner_blocks
    assert np.array_equal(offsets_of(dense, desc.dims).argsort(None), layout.logical.argsort(None))


@given(layouts())
def test_serialization_keeps_the_layout_and_its_parents(layout):
    for copy in (MemoryDesc.deserialize(layout.desc.serialize()), pickle.loads(pickle.dumps(layout.desc))):
        desc = layout.desc
        while desc is not None:
            assert (copy, hash(copy), copy.tag, copy.strides) == (desc, hash(desc), desc.tag, desc.strides)
            desc, copy = desc.parent, copy.parent
        assert copy is None


@given(tagged() | strided())
def test_repr_is_a_constructor_call(layout):
    assert eval(repr(layout.desc)) == layout.desc


@given(layouts("s32"))
def test_writing_fills_the_elements_and_the_padding_and_nothing_else(layout):
    desc = layout.desc
    values = np.arange(1, desc.size + 1, dtype=np.int32).reshape(desc.dims)
    buffer = np.full(desc.offset0 + desc.span, -1, np.int32)
    want = buffer.copy()
    want[layout.offsets] = 0
    want[layout.logical] = values
    write_array(buffer.view(np.uint8), desc, values)
    assert np.array_equal(buffer, want)
    assert np.array_equal(read_array(buffer.view(np.uint8), desc), values)
    assert np.array_equal(read_array(buffer.view(np.uint8), desc, padded=True), want[layout.offsets])


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 12)), max_size=3))
def test_accepted_strides_never_overlap(axes):
    dims, strides = [extent for extent, _ in axes], [stride for _, stride in axes]
    offsets = {sum(map(math.prod, zip(index, strides, strict=True))) for index in itertools.product(*map(range, dims))}
    if len(offsets) < math.prod(dims):
        with pytest.raises(InvalidArguments, match="overlap"):
            MemoryDesc(dims, strides=strides)
        with pytest.raises(InvalidArguments, match="overlap"):
            MemoryDesc.of_slice(dims, "f32", strides)


@given(shapes(), st.data())
def test_every_forward_slice_of_an_array_can_be_described(dims, data):
    cuts = [slice(data.draw(st.integers(0, extent - 1)), None, data.draw(st.integers(1, 4))) for extent in dims]
    positions = np.arange(math.prod(dims)).reshape(dims)[(*cuts, ...)]
    positions = positions.transpose(data.draw(st.permutations(range(len(dims)))))
    desc = describe_array(positions.shape, positions.strides, positions.dtype)
    assert np.array_equal(offsets_of(desc), positions - positions.min())
