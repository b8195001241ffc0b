// The gradient of a convolution's weights as an implicit GEMM: a batch for each tap of each group, and a term per
// output position. src lies on the side of the outputs, "weights" on that of the inputs, and dst is the gradient.

#define KERNEL_SIZE (KERNEL_D * (index_t)KERNEL_H * KERNEL_W)

INLINE point_t dst_point(const args_t args, index_t batch, const index_t row, const index_t column) {
    const tap_t tap = numbered_tap(take(&batch, KERNEL_SIZE));
    const point_t at = {{batch, row, column, tap.d, tap.h, tap.w}, LANES};
    return at;
}

INLINE point_t src_row(const args_t args, const index_t batch, const index_t row) {
    point_t at = origin();
    at.i[1] = quotient(batch, KERNEL_SIZE) * M + row;
    return at;
}

INLINE point_t src_term(const args_t args, point_t at, const index_t batch, const index_t unused, index_t k) {
    MOVE_TO_OUTPUT(at, k)
    return at;
}

INLINE point_t weights_point(const args_t args, index_t batch, const index_t column, const index_t unused,
                             const index_t k) {
    const tap_t tap = numbered_tap(take(&batch, KERNEL_SIZE));
    point_t at = under_tap(args, src_term(args, origin(), 0, 0, k), tap);
    at.i[1] = batch * N + column;
    return at;
}

INLINE bool src_exists(const args_t args, const point_t at) { return true; }
INLINE bool weights_exists(const args_t args, const point_t at) { return is_input(args, at); }
INLINE bool dst_exists(const args_t args, const point_t at) { return true; }
