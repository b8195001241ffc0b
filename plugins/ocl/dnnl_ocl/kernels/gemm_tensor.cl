// A product on tensor cores. A work-group stays on its compute unit and takes tile after tile. Operands pass through a
// ring of STAGES pairs of sheets, and the first steps of the next tile arrive while a tile's results are stored.
//
// As a job of the resident kernel it takes one tile, whose first weights arrive while it waits for the earlier steps.

#ifndef WEIGHTS_SHEETS
#define WEIGHTS_SHEETS 1
#endif
#define STAGE_BYTES (src_BYTES + WEIGHTS_SHEETS * weights_BYTES)
#define AHEAD (STAGES - 1 - IN_FLIGHT)
#define FOR_EACH_SUM(strip, i)                                                                                         \
    UNROLL for (int strip = 0; strip < STRIPS; strip++) UNROLL for (int i = 0; i < WARP_N / 2; i++)

typedef struct {
    index_t tap, k;
    bool exists;
} depth_t;

// A corner is a tile's point with a step in place of the part. Each tap has PADDED_K terms, so no piece spans two.
INLINE depth_t depth_at(const args_t args, const point_t corner, const index_t within) {
    const index_t start = corner.i[3] * TILE_K;
    const bool stays_in_tap = PADDED_K % TILE_K == 0;
    index_t tap = stays_in_tap ? start : start + within;
    const index_t k = TAPS == 1 ? start + within : take(&tap, PADDED_K) + (stays_in_tap ? within : 0);
    const depth_t depth = {TAPS == 1 ? 0 : tap, k, K % TILE_K == 0 || (k < K) & (TAPS == 1 || tap < TAPS)};
    return depth;
}

// The elements of a piece that lie before the end of its axis.
INLINE int count_before(const index_t start, const index_t end, const int piece) {
    return end % piece == 0 ? piece : min((index_t)(end - start), (index_t)piece);
}

#define FIND(name, first_line, LINES, LINES_FACTOR, TILE_LINES, deals)                                                 \
    INLINE int find_##name(const args_t args, const point_t corner, const int row, const int column, point_t *at) {    \
        const index_t line = (first_line) + (!name##_ALONG_DEPTH ? column : (deals) ? (int)dealt(row) : row);          \
        const depth_t depth = depth_at(args, corner, name##_ALONG_DEPTH ? column : row);                               \
        *at = name##_point(args, corner.i[0], line, depth.tap, depth.k);                                               \
        const bool has_line = LINES_FACTOR % TILE_LINES == 0 || line < LINES;                                          \
        const int count = count_before(name##_ALONG_DEPTH ? depth.k : line, name##_ALONG_DEPTH ? K : LINES,            \
                                       name##_PIECE);                                                                  \
        return has_line & depth.exists & name##_exists(args, *at) ? count : 0;                                         \
    }
FIND(src, corner.i[1], M, M_FACTOR, TILE_M, false)
FIND(weights, corner.i[2], N, N_FACTOR, TILE_N, true)

// The rows of src that a work item copies. Finding one takes divisions, so with KEEPS_ROWS that is done once for a
// tile, and each step adds one offset to them all.
typedef struct {
    point_t at[src_TURNS];
    index_t offsets[src_TURNS];
} rows_t;

INLINE void find_rows(const args_t args, const point_t tile, rows_t *rows) {
    UNROLL for (int turn = 0; turn < src_TURNS; turn++) {
        point_t at = src_row(args, tile.i[0], tile.i[1] + src_row_of_turn(turn));
        index_t offset = src_offset(args, at);
#if !IS_WIDE
        KEEP_WORD(offset);
        UNROLL for (int axis = 0; axis < RANK; axis++) if (src_LONG_AXES >> axis & 1) KEEP_WORD(at.i[axis]);
#endif
        rows->at[turn] = at, rows->offsets[turn] = offset;
    }
}

INLINE void copy_rows(const args_t args, const point_t corner, const rows_t *rows, const shared_t sheet) {
    const depth_t depth = depth_at(args, corner, src_column_of_panel(0));
    // Without a sign: in the padding either offset may wrap around, though their sum at an input does not.
    const uindex_t term = src_offset(args, src_term(args, origin(), corner.i[0], depth.tap, depth.k));
    const int count = depth.exists ? count_before(depth.k, K, src_PIECE) : 0;
    UNROLL for (int turn = 0; turn < src_TURNS; turn++) {
        if (!src_has_turn(turn)) break;
        const bool has_row = M_FACTOR % TILE_M == 0 || src_row_of_turn(turn) < M - corner.i[1];
        const bool exists = src_exists(args, src_term(args, rows->at[turn], corner.i[0], depth.tap, depth.k));
        global const src_t *first = args.src + (index_t)(rows->offsets[turn] + term);
        copy_src_piece(args, sheet, turn, 0, first, has_row & exists ? count : 0);
    }
}

INLINE index_t steps_of(const args_t args, const point_t tile) {
    const index_t all = CEIL_DIV(TAPS * PADDED_K, TILE_K);
    return !IS_SPLIT ? all : min((index_t)PART_STEPS, all - tile.i[3] * PART_STEPS);
}

INLINE uint later(const uint stage, const uint by) { return stage + by - (stage + by >= STAGES ? STAGES : 0); }

enum { BOTH_SIDES, ONLY_SRC, ONLY_WEIGHTS };

// The copies of the weights alone are committed with the next ones.
INLINE void copy_step(const args_t args, const point_t tile, const rows_t *rows, const index_t step,
                      const shared_t stage, const int sides) {
    point_t corner = tile;
    corner.i[3] = !IS_SPLIT ? step : tile.i[3] * PART_STEPS + step;
    if (step < steps_of(args, tile)) {
        if (sides != ONLY_WEIGHTS && KEEPS_ROWS) copy_rows(args, corner, rows, stage);
        else if (sides != ONLY_WEIGHTS) copy_src_sheet(args, corner, stage);
        if (sides != ONLY_SRC) copy_weights_sheet(args, corner, stage + src_BYTES);
    }
    if (sides != ONLY_WEIGHTS) commit_copies();
}

INLINE void copy_first_steps(const args_t args, const point_t tile, const rows_t *rows, const shared_t ring,
                             const uint stage, const int sides) {
    NO_UNROLL for (int step = 0; step < AHEAD; step++)
        copy_step(args, tile, rows, step, ring + later(stage, step) * STAGE_BYTES, sides);
}

// See padded_taps.cl. The loop indexes a copy, so that the sums themselves stay in registers.
INLINE void mend_sums(const args_t args, const point_t tile, term_t sums[STRIPS][WARP_N / 2]) {
    float witness = 0.0f;
    FOR_EACH_SUM(strip, i) if (IS_WITNESS(strip == 0 && i % 4 < 2)) witness += sums[strip][i];
    if (isfinite(witness)) return;
    const index_t first = !IS_SPLIT ? 0 : tile.i[3] * PART_STEPS * TILE_K;
    const index_t end = min(first + steps_of(args, tile) * TILE_K, (index_t)(TAPS * PADDED_K));
    term_t copy[STRIPS * WARP_N / 2];
    FOR_EACH_SUM(strip, i) copy[strip * WARP_N / 2 + i] = sums[strip][i];
    NO_UNROLL for (int n = 0; n < STRIPS * WARP_N / 2; n++) {
        const int i = n % (WARP_N / 2), row = own_row(n / (WARP_N / 2), i / 2 % 2);
        const int place = warp_across() * WARP_N + i / 4 * 8 + member() % 4 * 2 + i % 2;
        const int column = weights_ALONG_DEPTH ? dealt(place) : place;
        if (WEIGHTS_MAY_OVERFLOW ? !isfinite((float)copy[n]) : isnan((float)copy[n]))
            copy[n] = direct_sum(args, tile, row, column, first, end, PADDED_K);
    }
    FOR_EACH_SUM(strip, i) sums[strip][i] = copy[strip * WARP_N / 2 + i];
}

kernel WHOLE_GROUP void gemm_tensor(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(ring, STAGES * STAGE_BYTES);
    uint stage = 0;

    point_t next;
    rows_t rows;
    locate(args, GROUP_NUMBER, &next);
    find_rows(args, next, &rows);
#ifdef IS_JOB
#define NEXT_TILE(number) POINTS
    copy_first_steps(args, next, &rows, ring, 0, ONLY_WEIGHTS);
    if (member() == 0) await_jobs(job);
    MEET;
    copy_first_steps(args, next, &rows, ring, 0, ONLY_SRC);
#else
#define NEXT_TILE(number) number + get_num_groups(0)
    copy_first_steps(args, next, &rows, ring, 0, BOTH_SIDES);
#endif

    NO_UNROLL for (index_t number = GROUP_NUMBER; number < POINTS;) {
        const point_t tile = next;
        term_t sums[STRIPS][WARP_N / 2];
        clear(sums);

        // Copies start in the middle of a step, where the tensor cores have work on both sides of them.
        NO_UNROLL for (index_t step = 0; step < steps_of(args, tile); step++, stage = later(stage, 1)) {
            const shared_t src = ring + stage * STAGE_BYTES;
            AWAIT_COPIES(AHEAD - 1);
            multiply_slices(sums, src, src + src_BYTES, true, 0, 2 * WEIGHTS_SHEETS);
            copy_step(args, tile, &rows, step + AHEAD, ring + later(stage, AHEAD) * STAGE_BYTES, BOTH_SIDES);
            if (WEIGHTS_SHEETS == 1) multiply_slices(sums, src, src + src_BYTES, true, 2, 4);
            else multiply_slices(sums, src, src + src_BYTES + weights_BYTES, true, 0, 4);
            AWAIT_PRODUCTS(2 * IN_FLIGHT);
        }
        AWAIT_PRODUCTS(0);
        PIN_SUMS(sums);

        number = NEXT_TILE(number);
        if (locate(args, number, &next)) {
            find_rows(args, next, &rows);
            copy_first_steps(args, next, &rows, ring, stage, BOTH_SIDES);
        }
        if (PADS_TAPS || WEIGHTS_MAY_OVERFLOW) mend_sums(args, tile, sums);
        UNROLL for (int strip = 0; strip < STRIPS; strip++)
            store_strip(args, tile, strip, sums[strip], weights_ALONG_DEPTH);
    }
}
