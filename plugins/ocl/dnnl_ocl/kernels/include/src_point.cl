// A point of src is found in two steps, so that a kernel can compute `src_row` once and reuse it along K.

INLINE point_t src_point(const args_t args, const index_t batch, const index_t row, const index_t tap, const index_t k) {
    return src_term(args, src_row(args, batch, row), batch, tap, k);
}
