// The gradient of a convolution's weights as an implicit GEMM, with a term per output position. src lies on the side of
// the outputs, "weights" on that of the inputs, and dst is the gradient.
//
// The columns are the CHANNELS of the inputs under one tap after another, so a tile of src serves several taps. Where
// a vector would then span two taps, each tap has a batch of its own.

#define BATCHES_OF_A_GROUP (KERNEL_D * (index_t)KERNEL_H * KERNEL_W * CHANNELS / N)

// Leaves the group in `batch`, and the channel in `column`.
INLINE tap_t take_tap(index_t *batch, index_t *column) {
    const index_t number = take(batch, BATCHES_OF_A_GROUP) + (N == CHANNELS ? 0 : quotient(*column, CHANNELS));
    if (N != CHANNELS) *column = modulo(*column, CHANNELS);
    return numbered_tap(number);
}

INLINE point_t dst_point(const args_t args, index_t batch, const index_t row, index_t column) {
    const tap_t tap = take_tap(&batch, &column);
    const point_t at = {{batch, row, column, tap.d, tap.h, tap.w}, LANES};
    return at;
}

INLINE point_t src_row(const args_t args, const index_t batch, const index_t row) {
    point_t at = origin();
    at.i[1] = quotient(batch, BATCHES_OF_A_GROUP) * M + row;
    return at;
}

INLINE point_t src_term(const args_t args, point_t at, const index_t batch, const index_t unused, index_t k) {
    MOVE_TO_OUTPUT(at, k)
    return at;
}

INLINE point_t weights_point(const args_t args, index_t batch, index_t column, const index_t unused, const index_t k) {
    const tap_t tap = take_tap(&batch, &column);
    point_t at = under_tap(args, src_term(args, origin(), 0, 0, k), tap);
    at.i[1] = batch * CHANNELS + column;
    return at;
}

INLINE bool src_exists(const args_t args, const point_t at) { return true; }
INLINE bool weights_exists(const args_t args, const point_t at) { return is_input(args, at); }
INLINE bool dst_exists(const args_t args, const point_t at) { return true; }
