// A product's header says where src lies in two steps, so that a kernel can keep the first while it walks the depth.

INLINE point_t src_point(const args_t args, const index_t batch, const index_t row, const index_t tap, const index_t k) {
    return src_term(args, src_row(args, batch, row), batch, tap, k);
}
