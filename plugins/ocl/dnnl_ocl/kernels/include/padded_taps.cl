// Tiles hold zeros for the taps in the padding, and zero times an infinity or a NaN is NaN. The direct sum leaves those
// taps out. So a tiled kernel that finds a sum which is not finite adds up its NaN sums again, term by term.
//
// Ordinary data pays for one test. A weight that is not finite shows in every row of its column, so it is enough to
// look at one row, unless the zeros are in the weights.
#define PADS_TAPS (!SUMS_INTEGERS && (src_IS_PADDED || weights_IS_PADDED))
#define IS_WITNESS(is_first_row) (weights_IS_PADDED || (is_first_row))

// Sums whose dequantized weights have overflowed f16 are recomputed in the same way.
#ifndef WEIGHTS_MAY_OVERFLOW
#define WEIGHTS_MAY_OVERFLOW 0
#endif

// Whether the elements of src and the weights at two points belong to the problem, and are not filler in a copy.
#ifndef IS_TERM
#define IS_TERM(x, w) true
#endif

// Terms `first` to `end` of a result of the tile, where each tap takes up `tap_depth` of them.
INLINE term_t direct_sum(const args_t args, const point_t tile, const int down, const int across, const index_t first,
                         const index_t end, const index_t tap_depth) {
    const index_t batch = tile.i[0], row = tile.i[1] + down, column = tile.i[2] + across;
    if (row >= M || column >= N) return 0;
    term_t sum = 0, total = 0;
    NO_UNROLL for (index_t depth = first; depth < end && !isnan((float)sum); depth++) {
        const index_t tap = quotient(depth, tap_depth), k = modulo(depth, tap_depth);
        const point_t x = src_point(args, batch, row, tap, k), w = weights_point(args, batch, column, tap, k);
        if (depth % RUN_OF_TERMS == 0) total += sum, sum = 0;
        if (k < K && src_exists(args, x) && weights_exists(args, w) && IS_TERM(x, w))
            sum += TERM(src, src_element(args, x)) * TERM(weights, weights_element(args, w));
    }
    return total + sum;
}
