// The transpose of a convolution as an implicit GEMM: src lies on the side of the outputs, dst on that of the inputs.
//
// With a stride, most taps miss a given input. Inputs of one phase, a stride apart, all meet the same taps, so each
// phase of each group is a batch, and takes TURNS taps along an axis. An axis has a stride or a dilation, never both.

#define PHASES (STRIDE_D * STRIDE_H * STRIDE_W)
#define TURNS(axis) CEIL_DIV(KERNEL_##axis, STRIDE_##axis)

INLINE point_t dst_point(const args_t args, index_t batch, index_t row, const index_t column) {
    point_t at = origin();
    MOVE_TO_ROW(at, row)
    at.i[4] += take(&batch, STRIDE_W);
    at.i[3] += take(&batch, STRIDE_H);
    at.i[2] += take(&batch, STRIDE_D);
    at.i[1] = batch * N + column;
    return at;
}

#define NEXT_TAP(axis)                                                                                                 \
    (modulo(take(&batch, STRIDE_##axis) + BEFORE_##axis, STRIDE_##axis) + take(&turn, TURNS(axis)) * STRIDE_##axis)

INLINE point_t weights_point(const args_t args, index_t batch, const index_t column, index_t turn, const index_t k) {
    const index_t w = NEXT_TAP(W), h = NEXT_TAP(H), d = NEXT_TAP(D);
    const point_t at = {{batch, k, column, d, h, w}, LANES};
    return at;
}

// The last turn of a phase may lie past the kernel.
#define IS_TAP(axis, tap) (KERNEL_##axis % STRIDE_##axis == 0 || (tap) < KERNEL_##axis)
INLINE bool weights_exists(const args_t args, const point_t at) {
    return IS_TAP(D, at.i[3]) & IS_TAP(H, at.i[4]) & IS_TAP(W, at.i[5]);
}

INLINE point_t src_row(const args_t args, const index_t batch, const index_t row) {
    point_t at = dst_point(args, batch, row, 0);
    at.i[1] = 0;
    at.i[2] = quotient(at.i[2] + BEFORE_D, STRIDE_D);
    at.i[3] = quotient(at.i[3] + BEFORE_H, STRIDE_H);
    at.i[4] = quotient(at.i[4] + BEFORE_W, STRIDE_W);
    return at;
}

INLINE point_t src_term(const args_t args, point_t at, const index_t batch, index_t turn, const index_t k) {
    const bool has_tap = weights_exists(args, weights_point(args, batch, 0, turn, 0));
    at.i[4] -= take(&turn, TURNS(W)) * DILATION_W;
    at.i[3] -= take(&turn, TURNS(H)) * DILATION_H;
    at.i[2] -= take(&turn, TURNS(D)) * DILATION_D;
    at.i[1] = quotient(batch, PHASES) * K + k;
    if (!has_tap) at.i[4] = -1;
    return at;
}

INLINE bool src_exists(const args_t args, const point_t at) {
    return is_within(at.i[2], OUTPUT_D) & is_within(at.i[3], OUTPUT_H) & is_within(at.i[4], OUTPUT_W);
}

#define IS_INPUT(axis, input) (INPUT_##axis##_FACTOR % STRIDE_##axis == 0 || (input) < INPUT_##axis)
INLINE bool dst_exists(const args_t args, const point_t at) {
    return IS_INPUT(D, at.i[2]) & IS_INPUT(H, at.i[3]) & IS_INPUT(W, at.i[4]);
}
