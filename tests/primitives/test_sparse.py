import numpy as np
import pytest
import scipy.sparse
from support import assert_close, md, random_array

import dnnl_runtime as dnnl

DENSE = np.float32([[0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 0, 4]])


@pytest.fixture
def engine(target):
    with dnnl.implementations(order=[target.pattern]):
        yield target.engine


@pytest.mark.parametrize("encoding", ["csr", "coo"])
def test_from_dense_to_scipy_and_back(engine, encoding):
    matrix = dnnl.asmemory(DENSE, engine).to(encoding)
    assert (matrix.desc.nnz, matrix.scipy().format) == (3, encoding)
    other = matrix.to("coo" if encoding == "csr" else "csr")
    for dense in (matrix.scipy().toarray(), other.numpy(), other.to("ba").numpy()):
        np.testing.assert_array_equal(dense, DENSE)


def test_scipy_matrices_multiply_however_they_were_built(engine):
    unsorted = scipy.sparse.coo_array((np.float32([4, 1, 3, 1]), ([2, 0, 2, 0], [3, 1, 0, 1])), (3, 4))
    weights = dnnl.asmemory(random_array((4, 5)), engine)
    for matrix in (unsorted, unsorted.tocsc()):
        src = dnnl.asmemory(matrix, engine)
        pd, dst = dnnl.matmul(engine, src.desc, weights.desc), dnnl.Memory(md((3, 5)), engine)
        dnnl.Primitive(pd).execute(dnnl.Stream(engine), src=src, weights=weights, dst=dst).wait()
        assert_close(dst.numpy(), DENSE @ weights.numpy())


def test_a_csr_matrix_is_shared_on_the_cpu():
    matrix = scipy.sparse.csr_array(DENSE)
    assert np.shares_memory(dnnl.asmemory(matrix).scipy().data, matrix.data)


@pytest.mark.parametrize("encoding", ["csr", "coo"])
@pytest.mark.parametrize("room", [0, 2])
def test_too_few_entries_are_refused_and_not_dropped(engine, encoding, room):
    small, dense = dnnl.SparseDesc((3, 4), "f32", encoding, nnz=room), dnnl.asmemory(DENSE, engine)
    with pytest.raises(dnnl.InvalidArguments, match="3 elements that are not zero"):
        dense.to(small)
    reorder = dnnl.Primitive(dnnl.reorder(engine, dense.desc, small))
    with pytest.raises(dnnl.InvalidArguments, match="3 elements that are not zero"):
        reorder.execute(dnnl.Stream(engine), src=dense, dst=dnnl.SparseMemory(small, engine)).wait()


def test_a_bound_reorder_counts_on_every_run_and_leaves_dst_whole(engine):
    dense, dst = dnnl.asmemory(DENSE.copy(), engine), dnnl.SparseMemory(dnnl.SparseDesc((3, 4), nnz=3), engine)
    launches = dnnl.Primitive(dnnl.reorder(engine, dense.desc, dst.desc)).bind({"src": dense, "dst": dst})
    dnnl.Stream(engine).submit(launches).wait()
    dense.write(DENSE + 1)
    with pytest.raises(dnnl.InvalidArguments, match="12 elements that are not zero"):
        dnnl.Stream(engine).submit(launches).wait()
    np.testing.assert_array_equal(dst.numpy(), DENSE)


@pytest.mark.parametrize("side", ["src", "weights"])
def test_a_product_refuses_entries_that_are_not_sorted_by_row(engine, side):
    matrix = dnnl.asmemory(np.eye(2, dtype=np.float32), engine).to("coo")
    matrix.parts["rows"].write([1, 0])
    operands = dict.fromkeys(("src", "weights"), dnnl.asmemory(np.ones((2, 2), np.float32), engine)) | {side: matrix}
    product = dnnl.Primitive(dnnl.matmul(engine, operands["src"].desc, operands["weights"].desc))
    with pytest.raises(dnnl.InvalidArguments, match=f"entries of {side} are not sorted by row"):
        product.execute(dnnl.Stream(engine), **operands, dst=dnnl.Memory(md((2, 2)), engine)).wait()


def test_indices_outside_the_matrix_touch_no_memory(target):
    data = {
        "src[values]": [1, 5, 5],
        "src[columns]": [1, -7, 10**9],
        "src[pointers]": [0, 10**9],
        "weights": [[2], [3]],
    }
    target.expect([[3]], dnnl.matmul, src=dnnl.SparseDesc((1, 2), nnz=3), weights=md((2, 1)), data=data)


def test_a_matrix_of_other_dims_is_refused():
    pd, wider = dnnl.matmul("cpu", dnnl.SparseDesc((3, 3), nnz=3), md((3, 1))), dnnl.asmemory(DENSE).to("csr")
    with pytest.raises(dnnl.InvalidArguments, match="src is 3x4 f32 csr of 3"):
        dnnl.Primitive(pd).execute(
            dnnl.Stream(), src=wider, weights=dnnl.Memory(md((3, 1))), dst=dnnl.Memory(md((3, 1)))
        )


@pytest.mark.parametrize(("dtype", "factor", "result"), [("s8", 3, "s32"), ("s32", 2**31 - 1, "s64")])
def test_integer_products_stay_exact_with_a_bias(target, dtype, factor, result):
    data = {"src[columns]": 0, "src[pointers]": [0, 1], "src[values]": factor, "weights": factor, "bias": 2**24}
    types = {"weights": dtype, "bias": "s32", "dst": result}
    tensors = {name: md((1, 1), dtype=each) for name, each in types.items()}
    for outputs in target.run(dnnl.matmul, src=dnnl.SparseDesc((1, 1), dtype, nnz=1), **tensors, data=data).values():
        assert outputs["dst"].item() == factor**2 + 2**24
