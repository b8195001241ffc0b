// Fills a sheet of f16 weights from levels of 8 or 4 bits. Each product of a level and its scale is rounded to f16.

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
    // What lies outside is read from the first piece instead, so that no load waits for a branch.
    UNROLL for (int turn = 0; turn < weights_TURNS; turn++) {
        point_t at;
        exists[turn] = find_weights(args, corner, weights_row_of_turn(turn), weights_column_of_panel(0), &at);
        const index_t column = exists[turn] ? at.i[LAST_AXIS] : 0, k = exists[turn] ? at.i[LAST_AXIS - 1] : 0;
        levels[turn] = eight_levels(args, bytes_at(args, column, k));
        scales[turn] = fetch_scale(args, column, k), zero_points[turn] = fetch_zero_point(args, column, k);
    }
    UNROLL for (int turn = 0; turn < weights_TURNS; turn++) {
        const float scale = exists[turn] ? widen_scale(scales[turn]) : 0.0f;
        const uint taken_off = pair_to_take_off(zero_points[turn]);
        uint pairs[4];
        UNROLL for (int n = 0; n < 4; n++) {
            const uint word = 2 * n < PER_WORD ? levels[turn].x : levels[turn].y;
            pairs[n] = multiply_pairs(pair_of_levels(word, n % (PER_WORD / 2), taken_off), pair_of_f16(scale, scale));
        }
        if (weights_has_turn(turn)) store_piece(sheet + piece_offset(weights_ROWS, weights_row_of_turn(turn), member() % 8), pairs);
    }
}

// Such a product may overflow f16. The sums that it spoils are then added up again from these; see padded_taps.cl.
#ifdef SCALES_GROUP
#define WEIGHTS_MAY_OVERFLOW 1
#endif
#define widen_weights_element(x) (x)

INLINE float weights_element(const args_t args, const point_t at) {
    const index_t column = at.i[LAST_AXIS], k = at.i[LAST_AXIS - 1];
    const uint2 levels = eight_levels(args, bytes_at(args, column, k - k % 8));
    const int level = ((k % 8 < PER_WORD ? levels.x : levels.y) >> k % PER_WORD * BITS & (1 << BITS) - 1 ^ SIGN_BIT) - SIGN_BIT;
    return (level - widen_zero_point(fetch_zero_point(args, column, k))) * widen_scale(fetch_scale(args, column, k));
}
