// Fills a sheet of f16 weights from levels of 8 or 4 bits. The product of a level and its scale needs more bits than
// f16 has, so a second sheet holds what rounding has taken from it, and the sum of the two is exact.

#ifdef SCALES_GROUP
#define WEIGHTS_SHEETS 2
#define WEIGHTS_MAY_OVERFLOW 1
#endif

INLINE uint2 eight_levels(const args_t args, global const uchar *bytes) {
#if BITS == 8
    return IS_ALIGNED ? *(global const uint2 *)bytes : as_uint2(vload8(0, bytes));
#else
    if (IS_ALIGNED) return *(global const uint *)bytes;
    if (args.lines_start_is_odd) return as_uint(vload4(0, bytes) >> (uchar)4 | vload4(0, bytes + 1) << (uchar)4);
    return as_uint(vload4(0, bytes));
#endif
}

INLINE void copy_weights_sheet(const args_t args, const point_t corner, const shared_t sheet) {
    uint2 levels[weights_TURNS];
    scale_t scales[weights_TURNS];
    zero_point_t zero_points[weights_TURNS];
    bool exists[weights_TURNS];
    // Positions outside the weights read the first piece instead, so that the loads need no branch.
    UNROLL for (int turn = 0; turn < weights_TURNS; turn++) {
        point_t at;
        exists[turn] = find_weights(args, corner, weights_row_of_turn(turn), weights_column_of_panel(0), &at);
        const index_t column = exists[turn] ? at.i[LAST_AXIS] : 0, k = exists[turn] ? at.i[LAST_AXIS - 1] : 0;
        levels[turn] = eight_levels(args, bytes_at(args, column, k));
        scales[turn] = fetch_scale(args, column, k), zero_points[turn] = fetch_zero_point(args, column, k);
    }
    UNROLL for (int turn = 0; turn < weights_TURNS; turn++) {
        const float own = exists[turn] ? widen_scale(scales[turn]) : 0.0f;
        const uint4 pairs = as_pairs(levels[turn], pair_to_take_off(zero_points[turn]));
        const uint scale = pair_of_f16(own, own), words[4] = {pairs.x, pairs.y, pairs.z, pairs.w};
        uint rounded[4], rests[4];
        UNROLL for (int n = 0; n < 4; n++)
            rounded[n] = multiply_pairs(words[n], scale), rests[n] = rest_of_products(words[n], scale, rounded[n]);
        if (!weights_has_turn(turn)) break;
        const shared_t to = sheet + piece_offset(weights_ROWS, weights_row_of_turn(turn), member() % 8);
        store_piece(to, rounded);
#ifdef SCALES_GROUP
        store_piece(to + weights_BYTES, rests);
#endif
    }
}

// A product may overflow f16. The sums that it spoils are then added up again from these; see padded_taps.cl.
#define widen_weights_element(x) (x)

INLINE float weights_element(const args_t args, const point_t at) {
    const index_t column = at.i[LAST_AXIS], k = at.i[LAST_AXIS - 1];
    const uint2 levels = eight_levels(args, bytes_at(args, column, k - k % 8));
    const uint word = k % 8 < PER_WORD ? levels.x : levels.y, bits = word >> k % PER_WORD * BITS & (1 << BITS) - 1;
    const int level = (int)(bits ^ SIGN_BIT) - SIGN_BIT;
    return (level - widen_zero_point(fetch_zero_point(args, column, k))) * widen_scale(fetch_scale(args, column, k));
}
