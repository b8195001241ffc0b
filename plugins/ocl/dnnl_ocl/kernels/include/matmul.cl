// Matmul as a GEMM. A batch axis that the weights do not have counts among the rows.

INLINE point_t dst_point(const args_t args, index_t batch, index_t row, const index_t column) {
    point_t at = origin();
    MOVE_TO_BATCH(at, batch)
    MOVE_TO_ROW(at, row)
    at.i[LAST_AXIS] = column;
    return at;
}

INLINE point_t src_row(const args_t args, const index_t batch, const index_t row) { return dst_point(args, batch, row, 0); }

INLINE point_t src_term(const args_t args, point_t at, const index_t batch, const index_t tap, const index_t k) {
    at.i[LAST_AXIS] = k;
    return at;
}

INLINE point_t weights_point(const args_t args, const index_t batch, const index_t column, index_t tap, const index_t k) {
    point_t at = dst_point(args, batch, 0, column);
    at.i[LAST_AXIS - 1] = k;
    return at;
}

INLINE bool src_exists(const args_t args, const point_t at) { return true; }
INLINE bool weights_exists(const args_t args, const point_t at) { return true; }
INLINE bool dst_exists(const args_t args, const point_t at) { return true; }
