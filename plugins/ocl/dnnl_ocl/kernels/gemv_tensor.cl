// Matmul of a few rows by weights that are contiguous along K, on tensor cores. The weights go from memory straight
// into the left operand of mma.sync, 16 columns to a warp, and the rows are its right operand. The terms of a sum may
// come in any order, so lane 4r + q takes 16-byte piece q of a chunk of four pieces, from columns r and r + 8.
//
// Integer weights have a scale for each piece, so the sums of the four pieces must stay apart. The instruction's eight
// row slots then hold two rows for each piece, with zeros for the other three pieces. These rows are staged in local
// memory, since a load from the cache would return only after the earlier loads of weights.
//
// A work-group takes STRIPS strips of 16 columns, ACROSS in each pass, and DEEP warps share the depth of a strip.

#define CHUNK (4 * PER_PIECE)

// NVIDIA's compiler unrolls loops of this size too late to keep what they index in registers, so macros do it.
#define EACH_CHUNK(DO)                                                                                                 \
    DO(0);                                                                                                             \
    if (AT_ONCE > 1) DO(1);                                                                                            \
    if (AT_ONCE > 2) DO(2);                                                                                            \
    if (AT_ONCE > 3) DO(3)

typedef struct {
    uint4 piece;
    scale_t scale;
    zero_point_t zero_point;
} column_t;

// Local memory holds zeros and then the rows, at these offsets in pieces. Each starts in a different bank.
#define ZEROS 2
#define ROW_START(row) (8 + (row) * (CEIL_DIV(K, 64) * 8 + 1))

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

INLINE column_t fetch_column(const args_t args, const index_t column, const index_t k, const bool has_strip) {
    const bool exists = has_strip & column < N & has_term(k);
    global const uchar *bytes = bytes_at(args, column, k);
    column_t own;
    own.piece = IS_ALIGNED ? piece_or_zeros(bytes, exists, true) : exists ? load_piece(args, bytes) : (uint4)0;
    own.scale = exists ? fetch_scale(args, column, k) : 0;
    own.zero_point = exists || HAS_ONE_ZERO_POINT ? fetch_zero_point(args, column, k) : 0;
    return own;
}

INLINE void fetch_chunk(const args_t args, const index_t left, const int pass, const index_t k, column_t chunk[2]) {
    const int strip = pass * ACROSS + place_across();
    const index_t column = left + 16 * strip + member() % 32 / 4;
    chunk[0] = fetch_column(args, column, k, strip < STRIPS);
    chunk[1] = fetch_column(args, column + 8, k, strip < STRIPS);
}

INLINE global const ushort *row_at(const args_t args, const index_t row) {
    return args.src + src_offset(args, src_row(args, 0, row));
}

// The sums are those of column r for rows 2q and 2q + 1, and then those of column r + 8.
INLINE void add_eight(const uint4 first, const uint4 second, const uint4 x, float sums[4]) {
    const uint a[4] = {first.x, second.x, first.y, second.y}, b[4] = {first.z, second.z, first.w, second.w};
    multiply(sums, a, x.x, x.y);
    multiply(sums, b, x.z, x.w);
}

#if !IS_FLOAT
INLINE void stage_rows(const args_t args, const index_t top, local uint4 *staged) {
    if (member() < 4) staged[ZEROS + member()] = 0;
    NO_UNROLL for (int row = 0; row < ROWS && top + row < M; row++) {
        global const ushort *first = row_at(args, top + row);
        _Pragma("unroll 2") for (int piece = member(); piece < K / 8; piece += GROUP_SIZE)
            staged[ROW_START(row) + piece] = in_order_of_levels(fetch_pairs(first + 8 * piece, true));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_levels(const column_t chunk[2], local const uint4 *x, float sums[4]) {
    const uint4 a = chunk[0].piece, b = chunk[1].piece;
    const uint off_a = pair_to_take_off(chunk[0].zero_point), off_b = pair_to_take_off(chunk[1].zero_point);
    float unscaled[4] = {0.0f, 0.0f, 0.0f, 0.0f};
#define ADD_EIGHT(n, words) add_eight(in_any_order(a.words, off_a), in_any_order(b.words, off_b), x[n], unscaled)
#if BITS == 4
    ADD_EIGHT(0, xx), ADD_EIGHT(1, yy), ADD_EIGHT(2, zz), ADD_EIGHT(3, ww);
#else
    ADD_EIGHT(0, xy), ADD_EIGHT(1, zw);
#endif
    const float scale_a = widen_scale(chunk[0].scale), scale_b = widen_scale(chunk[1].scale);
    sums[0] += unscaled[0] * scale_a, sums[1] += unscaled[1] * scale_a;
    sums[2] += unscaled[2] * scale_b, sums[3] += unscaled[3] * scale_b;
}
#endif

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
    column_t chunks[4][2];
#define FETCH_FIRST(n) fetch_chunk(args, tile.i[2], 0, term_of(0, n), chunks[n])
    EACH_CHUNK(FETCH_FIRST);

    const uint r = member() % 32 / 4, own_row = IS_FLOAT ? r : r % 2;
    const bool has_row = own_row < ROWS & tile.i[1] + own_row < M & (IS_FLOAT || r / 2 == member() % 4);
#if IS_FLOAT
    global const ushort *row = row_at(args, tile.i[1] + (has_row ? own_row : 0));
    AWAIT_EARLIER_STEPS;
#else
    LOCAL_ARRAY(uint4, staged, ROW_START(ROWS), 2 * ROWS * GROUP_SIZE);
    AWAIT_EARLIER_STEPS;
    stage_rows(args, tile.i[1], staged);
#endif

    NO_UNROLL for (int pass = 0; pass < PASSES; pass++) {
        float sums[4] = {0.0f, 0.0f, 0.0f, 0.0f};
        NO_UNROLL for (int round = 0; round < ROUNDS; round++) {
            const bool is_last = round == ROUNDS - 1;
#define HAS_TERMS(n) (has_row & has_term(term_of(round, n)))
#if IS_FLOAT
            uint4 x[4];
#define FETCH_TERMS(n) x[n] = fetch_pairs(row + term_of(round, n), HAS_TERMS(n))
            EACH_CHUNK(FETCH_TERMS);
#define ADD(n) add_eight(chunks[n][0].piece, chunks[n][1].piece, x[n], sums)
#else
#define PLACE(n) (HAS_TERMS(n) ? ROW_START(own_row) + quotient(term_of(round, n), 8) : ZEROS)
#define ADD(n) add_levels(chunks[n], staged + PLACE(n), sums)
#endif
            // Each chunk's registers are filled again at once, so that loads are on their way all the time.
#define FETCH_NEXT(n) fetch_chunk(args, tile.i[2], pass + is_last, term_of(is_last ? 0 : round + 1, n), chunks[n])
#define ADD_AND_FETCH(n) ADD(n), PASSES * ROUNDS > 1 ? FETCH_NEXT(n) : (void)0
            EACH_CHUNK(ADD_AND_FETCH);
        }
        store_pass(args, tile, pass, sums, (local float *)totals);
    }
}
