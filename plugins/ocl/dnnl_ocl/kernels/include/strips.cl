// From the sums of a tensor-core product to dst.

#define WARP_N (TILE_N / WARPS_ACROSS)
#if WARP_N % 32 || TILE_M % (16 * WARPS_DOWN)
#error "the warps do not divide the tile"
#endif
#define FOR_EACH_VECTOR(lower, j)                                                                                      \
    UNROLL for (int lower = 0; lower < 2; lower++) UNROLL for (int j = 0; j < WARP_N / 32; j++)

INLINE void clear(term_t sums[STRIPS][WARP_N / 2]) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) UNROLL for (int i = 0; i < WARP_N / 2; i++) sums[strip][i] = 0;
    PIN_SUMS(sums);
}

// All loads of a strip come before its stores: no compiler may move a load of an operand past a store to dst.
INLINE void store_strip(const args_t args, const point_t tile, const int strip, const term_t *sums,
                        const bool were_dealt) {
    const int first_column = warp_across() * WARP_N + member() % 4 * LANES;
    resultv results[2][WARP_N / 32];
    point_t at;
    FOR_EACH_VECTOR(lower, j) {
        const termv vector = own_vector(sums + 16 * j, lower, were_dealt);
        locate_result(args, tile, own_row(strip, lower), first_column + 32 * j, &at);
        results[lower][j] = CONCLUDE(args, at, vector);
    }
    FOR_EACH_VECTOR(lower, j)
        if (locate_result(args, tile, own_row(strip, lower), first_column + 32 * j, &at))
            DELIVER(args, at, results[lower][j]);
}
