// A few rows times weights that run along the depth, on tensor cores. The weights go from memory straight into the left
// operand of mma.sync, 16 columns to a warp, and the rows are its right operand. The order of the terms in a sum is
// free, so lane 4r + q takes piece q of a chunk of four pieces, from columns r and r + 8.
//
// Levels have a scale for each piece, so the sums of the four pieces must stay apart. The eight places for rows then
// hold two rows for each piece, with zeros for the other three pieces.
//
// A work-group takes STRIPS strips of 16 columns, ACROSS in each pass, and DEEP warps share the depth of a strip.

#define CHUNK (4 * PER_PIECE)
#define FOR_EACH_CHUNK(i) UNROLL for (int i = 0; i < AT_ONCE; i++)
#define CHUNK_NUMBER(i) w[i], scales[i], zero_points[i]
#define FOR_EACH_HALF(h) UNROLL for (int h = 0; h < 2; h++)

INLINE uint member(void) { return (uint)get_local_id(0) % GROUP_SIZE; }
INLINE uint place_across(void) { return member() / 32 % ACROSS; }
INLINE uint place_deep(void) { return member() / 32 / ACROSS; }

INLINE index_t term_of(const int round, const int i) {
    return (index_t)((round * DEEP + place_deep()) * AT_ONCE + i) * CHUNK + member() % 4 * PER_PIECE;
}

INLINE bool has_term(const index_t k) {
    const bool is_even = GROUP_SIZE == 32 * ACROSS * DEEP && K == ROUNDS * DEEP * AT_ONCE * CHUNK;
    return is_even || k < K & place_deep() < DEEP;
}

// A chunk is three arrays, because NVIDIA's compiler would keep a struct of them in memory.
INLINE void fetch_chunk(const args_t args, const index_t left, const int pass, const index_t k, uint w[2][4],
                        scale_t scales[2], zero_point_t zero_points[2]) {
    const int strip = pass * ACROSS + place_across();
    FOR_EACH_HALF(h) {
        const index_t column = left + 16 * strip + 8 * h + member() % 32 / 4;
        const bool exists = strip < STRIPS & column < N & has_term(k);
        global const uchar *bytes = bytes_at(args, column, k);
        split(IS_ALIGNED ? piece_or_zeros(bytes, exists, true) : exists ? load_piece(args, bytes) : (uint4)0, w[h]);
        scales[h] = exists ? fetch_scale(args, column, k) : 0;
        zero_points[h] = exists || HAS_ONE_ZERO_POINT ? fetch_zero_point(args, column, k) : 0;
    }
}

// The sums are those of column r for rows 2q and 2q + 1, and then those of column r + 8.
INLINE void add_chunk(uint w[2][4], const scale_t scales[2], const zero_point_t zero_points[2],
                      const uint x[PER_PIECE / 2], float sums[4]) {
#if IS_FLOAT
    UNROLL for (int n = 0; n < 4; n += 2) {
        const uint a[4] = {w[0][n], w[1][n], w[0][n + 1], w[1][n + 1]};
        multiply(sums, a, x[n], x[n + 1]);
    }
#else
    const uint taken_off[2] = {pair_to_take_off(zero_points[0]), pair_to_take_off(zero_points[1])};
    float unscaled[4] = {0.0f, 0.0f, 0.0f, 0.0f};
    UNROLL for (int pair = 0; pair < PER_PIECE / 2; pair += 2) {
        uint a[4];
        UNROLL for (int i = 0; i < 4; i++)
            a[i] = pair_of_levels(w[i % 2][pair / (PER_WORD / 2)], pair % (PER_WORD / 2) + i / 2, taken_off[i % 2]);
        multiply(unscaled, a, x[pair], x[pair + 1]);
    }
    UNROLL for (int i = 0; i < 4; i++) sums[i] += unscaled[i] * widen_scale(scales[i / 2]);
#endif
}

INLINE void store_pass(const args_t args, const point_t tile, const int pass, float sums[4], local float *totals) {
    UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int distance = 1; distance <= 2 * !IS_FLOAT; distance++)
            if (i % 2 < ROWS) sums[i] += as_float(exchange(as_uint(sums[i]), distance));
        const int row = member() % 4 * 2 + i % 2;
        if (row < ROWS) totals[row * (GROUP_SIZE / 2) + member() / 32 * 16 + i / 2 * 8 + member() % 32 / 4] = sums[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint n = member() * LANES; n < ROWS * ACROSS * 16; n += GROUP_SIZE * LANES) {
        const uint row = n / (ACROSS * 16), across = n % (ACROSS * 16), place = pass * ACROSS * 16 + across;
        if (tile.i[1] + row >= M || place >= STRIPS * 16 || tile.i[2] + place >= N) continue;
        floatv total = 0.0f;
        UNROLL for (int deep = 0; deep < DEEP; deep++)
            total += *(local floatv *)(totals + row * (GROUP_SIZE / 2) + deep * ACROSS * 16 + across);
        point_t at = dst_point(args, 0, tile.i[1] + row, tile.i[2] + place);
        at.lanes = lanes_before(tile.i[2] + place, N);
        finish(args, at, total);
    }
    if (PASSES > 1) barrier(CLK_LOCAL_MEM_FENCE);
}

kernel WHOLE_GROUP void gemv_tensor(PARAMETERS) {
    const args_t args = ARGUMENTS;
    LOCAL_ARRAY(floatv, totals, ROWS * GROUP_SIZE / 2 / LANES, 0);
    point_t tile;
    locate(args, GROUP_NUMBER, &tile);
    uint w[AT_ONCE][2][4];
    scale_t scales[AT_ONCE][2];
    zero_point_t zero_points[AT_ONCE][2];
    FOR_EACH_CHUNK(i) fetch_chunk(args, tile.i[2], 0, term_of(0, i), CHUNK_NUMBER(i));

    const uint r = member() % 32 / 4, own_row = IS_FLOAT ? r : r % 2;
    const bool has_row = own_row < ROWS & tile.i[1] + own_row < M & (IS_FLOAT || r / 2 == member() % 4);
    global const ushort *row = args.src + src_offset(args, src_row(args, 0, tile.i[1] + (has_row ? own_row : 0)));
    AWAIT_EARLIER_STEPS;

    NO_UNROLL for (int pass = 0; pass < PASSES; pass++) {
        float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        NO_UNROLL for (int round = 0; round < ROUNDS; round++) {
            const bool is_last = round == ROUNDS - 1;
            uint x[AT_ONCE][PER_PIECE / 2];
            FOR_EACH_CHUNK(i) UNROLL for (int n = 0; n < PER_PIECE; n += 8)
                fetch_pairs(row + term_of(round, i) + n, has_row & has_term(term_of(round, i)), &x[i][n / 2]);
            // Each chunk's registers are filled again at once, so that loads are on their way all the time.
            FOR_EACH_CHUNK(i) {
                add_chunk(CHUNK_NUMBER(i), x[i], sums);
                if (PASSES * ROUNDS > 1)
                    fetch_chunk(args, tile.i[2], pass + is_last, term_of(is_last ? 0 : round + 1, i), CHUNK_NUMBER(i));
            }
        }
        store_pass(args, tile, pass, sums, (local float *)totals);
    }
}
