// The sliding window of a convolution, over axes 2 to 4: depth, height and width.

typedef struct {
    index_t d, h, w;
} tap_t;

INLINE tap_t numbered_tap(index_t number) {
    tap_t tap;
    tap.w = take(&number, KERNEL_W);
    tap.h = take(&number, KERNEL_H);
    tap.d = number;
    return tap;
}

// From the input under a window's first tap to that under another.
INLINE point_t past_first_tap(point_t at, const tap_t tap) {
    at.i[2] += tap.d * DILATION_D;
    at.i[3] += tap.h * DILATION_H;
    at.i[4] += tap.w * DILATION_W;
    return at;
}

// The input that a tap of an output meets.
INLINE point_t under_tap(const args_t args, point_t at, const tap_t tap) {
    at.i[2] = at.i[2] * STRIDE_D - BEFORE_D;
    at.i[3] = at.i[3] * STRIDE_H - BEFORE_H;
    at.i[4] = at.i[4] * STRIDE_W - BEFORE_W;
    return past_first_tap(at, tap);
}

// False in the padding. An axis without any costs no comparison.
INLINE bool is_input(const args_t args, const point_t at) {
    return (!IS_PADDED_D | is_within(at.i[2], INPUT_D)) & (!IS_PADDED_H | is_within(at.i[3], INPUT_H))
         & (!IS_PADDED_W | is_within(at.i[4], INPUT_W));
}
