// Attention on tensor cores (Dao, "FlashAttention-2"). A work-group takes TILE_M queries through all their keys, TILE_N
// at a time, and rescales its sums whenever a query's maximum rises. Scores never leave the registers.
//
// A turn multiplies by its own keys and by the values of the turn before, so that with wgmma its exponentials overlap
// the second product.

#define STAGE_BYTES (key_BYTES + value_BYTES)
#define AHEAD (STAGES - 1)

FIND(query, QUERIES, QUERIES_FACTOR, TILE_M, DEPTH)
FIND(key, KEYS, KEYS_FACTOR, TILE_N, DEPTH)
FIND(value, KEYS, KEYS_FACTOR, TILE_N, WIDTH)

// Turns count from the key `start`.
INLINE void copy_turn(const args_t args, point_t corner, const index_t start, const index_t turn, const index_t turns,
                      const shared_t ring) {
    const shared_t stage = ring + modulo(turn, STAGES) * STAGE_BYTES;
    corner.i[1] = quotient(corner.i[1], HEADS_PER_KEY);
    corner.i[2] = start + turn * TILE_N;
    if (turn < turns) copy_key_sheet(args, corner, stage);
    corner.i[2] -= TILE_N;
    if (is_within(turn - 1, turns)) copy_value_sheet(args, corner, stage + key_BYTES);
    commit_copies();
}

// Whether this work item's part of the values of some keys holds a NaN or an infinity.
INLINE bool meets_non_finite(const args_t args, point_t at, const index_t first, const index_t end) {
    const int vectors = CEIL_DIV(WIDTH, LANES);
    floatv zeros = 0.0f;
    at.i[1] = quotient(at.i[1], HEADS_PER_KEY);
    _Pragma("unroll 4") for (index_t n = first * vectors + member(); n < end * vectors; n += GROUP_SIZE) {
        at.i[2] = n / vectors, at.i[3] = n % vectors * LANES;
        at.lanes = lanes_before(at.i[3], WIDTH);
        zeros += load_value(args, at) * 0.0f;
    }
    return any(isnan(zeros));
}

kernel WHOLE_GROUP void attention(PARAMETERS) {
    args_t args = ARGUMENTS;
    SHARED_MEMORY(queries, query_BYTES + STAGES * STAGE_BYTES);
    const shared_t ring = queries + query_BYTES;

    // The last queries see the most keys, so they start first.
    point_t tile;
    locate(args, POINTS - 1 - GROUP_NUMBER, &tile);
    READ_LENGTH(tile);
    index_t start = WINDOW ? window_start(args, tile.i[2]) / TILE_N * TILE_N : 0;
    int turns = CEIL_DIV(horizon(args, tile.i[2] + TILE_M - 1) - start, TILE_N);
#if HEEDS_HIDDEN_VALUES
    LOCAL_ARRAY(int, hides_nan, 1, 1024 + query_BYTES + STAGES * STAGE_BYTES);
    if (member() == 0) *hides_nan = 0;
    MEET;
    if (meets_non_finite(args, tile, start + (index_t)turns * TILE_N, KEYS)) atomic_or(hides_nan, 1);
    if (WINDOW && meets_non_finite(args, tile, 0, start)) atomic_or(hides_nan, 1);
    MEET;
    if (*hides_nan) start = 0, turns = CEIL_DIV(KEYS, TILE_N);
#endif
    PIN_WORD(turns);  // Given a constant, the compiler unrolls every turn in spite of NO_UNROLL.

    float scores[STRIPS][TILE_N / 2], sums[STRIPS][PADDED_WIDTH / 2];
    uint shares[STRIPS][TILE_N / 4];
    row_t rows[STRIPS][2];
    start_rows(scores, sums, rows);

    if (turns > 0) {
        copy_query_sheet(args, tile, queries);
        NO_UNROLL for (int turn = 0; turn < AHEAD; turn++) copy_turn(args, tile, start, turn, turns, ring);
        AWAIT_COPIES(AHEAD - 1);
        score(scores, queries, ring, false);
        copy_turn(args, tile, start, AHEAD, turns, ring);
        AWAIT_PRODUCTS(0);
        PIN_SUMS(scores);
        share_out(args, tile, start, scores, rows);
        narrow(shares, scores);

        NO_UNROLL for (index_t turn = 1; turn < turns; turn++) {
            const shared_t stage = ring + modulo(turn, STAGES) * STAGE_BYTES;
            AWAIT_COPIES(AHEAD - 1);
            score(scores, queries, stage, false);
            weigh(sums, shares, stage + key_BYTES, true);
            AWAIT_PRODUCTS(1);
            PIN_SUMS(scores);
            share_out(args, tile, start + turn * TILE_N, scores, rows);
            PIN_SUMS(scores);
            // The branches of this copy keep the next wait from being hoisted.
            copy_turn(args, tile, start, turn + AHEAD, turns, ring);
            AWAIT_PRODUCTS(0);
            rescale(sums, rows);
            narrow(shares, scores);
        }

        AWAIT_COPIES(0);
        weigh(sums, shares, ring + modulo(turns, STAGES) * STAGE_BYTES + key_BYTES, true);
        AWAIT_PRODUCTS(0);
        PIN_SUMS(sums);
    }
    store_rows(args, tile, sums, rows);
}
