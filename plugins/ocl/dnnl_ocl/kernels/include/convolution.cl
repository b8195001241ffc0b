// Convolution as an implicit GEMM: a batch per group, a row per output position, a column per output channel, and a
// depth of K input channels for each tap. The matrix of windows is never stored.

INLINE point_t dst_point(const args_t args, const index_t group, index_t row, const index_t column) {
    point_t at = origin();
    MOVE_TO_ROW(at, row)
    at.i[1] = group * N + column;
    return at;
}

INLINE point_t src_row(const args_t args, const index_t group, const index_t row) {
    point_t at = under_tap(args, dst_point(args, group, row, 0), numbered_tap(0));
    at.i[1] = 0;
    return at;
}

INLINE point_t src_term(const args_t args, point_t at, const index_t group, const index_t tap, const index_t k) {
    at = past_first_tap(at, numbered_tap(tap));
    at.i[1] = group * K + k;
    return at;
}

INLINE point_t weights_point(const args_t args, const index_t group, const index_t column, const index_t tap,
                             const index_t k) {
    const tap_t place = numbered_tap(tap);
    const point_t at = {{group, column, k, place.d, place.h, place.w}, LANES};
    return at;
}

INLINE bool src_exists(const args_t args, const point_t at) { return is_input(args, at); }
INLINE bool weights_exists(const args_t args, const point_t at) { return true; }
INLINE bool dst_exists(const args_t args, const point_t at) { return true; }
