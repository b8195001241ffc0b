// A softmax whose scores arrive a tile at a time. The sums of a query are rescaled whenever its maximum rises.

#define SCALES_FIRST (HAS_MASK || HAS_SCORE_TERMS || !(SCALE > 0x1p-100f && SCALE < 0x1p100f))

// For each of a work item's rows: the largest score so far, and its part of the total of the shares.
typedef struct {
    float peak, total, decay;
} row_t;

INLINE void start_rows(float scores[STRIPS][TILE_N / 2], float sums[STRIPS][PADDED_WIDTH / 2], row_t rows[STRIPS][2]) {
    FOR_EACH_ROW(strip, lower) {
        rows[strip][lower].peak = -INFINITY, rows[strip][lower].total = 0.0f;
        FOR_EACH_SCORE(lower, i, TILE_N) scores[strip][i] = 0.0f;
        FOR_EACH_SCORE(lower, i, PADDED_WIDTH) sums[strip][i] = 0.0f;
    }
    PIN_SUMS(scores);
    PIN_SUMS(sums);
}

// Turns the scores of the keys from `start` on into shares. fmax drops a NaN, but its share carries it into the total.
INLINE void share_out(const args_t args, const point_t tile, const index_t start, float scores[STRIPS][TILE_N / 2],
                      row_t rows[STRIPS][2]) {
    const float exponent = SCALES_FIRST ? M_LOG2E_F : SCALE * M_LOG2E_F;
    const bool is_edge = (IS_CAUSAL || KEYS % TILE_N) && start + TILE_N > horizon(args, tile.i[2]);
    const bool leaves_window = WINDOW && start < window_start(args, tile.i[2] + TILE_M - 1);
    const index_t first_key = start + member() % 4 * 2;
    FOR_EACH_ROW(strip, lower) {
        float *x = scores[strip];
        point_t at = tile;
        at.i[2] += own_row(strip, lower);
        if (SCALES_FIRST)
            FOR_EACH_SCORE(lower, i, TILE_N) x[i] = masked(args, at, first_key + i / 4 * 8 + i % 2, scaled(x[i]));
        if (is_edge) {
            const int seen = clamp(horizon(args, at.i[2]) - first_key, (index_t)0, (index_t)TILE_N);
            FOR_EACH_SCORE(lower, i, TILE_N) x[i] = i / 4 * 8 + i % 2 < seen ? x[i] : -INFINITY;
        }
        if (leaves_window) {
            const int passed = clamp(window_start(args, at.i[2]) - first_key, (index_t)0, (index_t)TILE_N);
            FOR_EACH_SCORE(lower, i, TILE_N) x[i] = i / 4 * 8 + i % 2 < passed ? -INFINITY : x[i];
        }
    }
    // Each row has two chains of maxima and of sums, so that no instruction waits for the one before.
    float peaks[STRIPS][2], bases[STRIPS][2], largest = 0.0f;
    FOR_EACH_ROW(strip, lower) {
        float own[] = {rows[strip][lower].peak, rows[strip][lower].peak};
        FOR_EACH_SCORE(lower, i, TILE_N) own[i % 2] = fmax(own[i % 2], scores[strip][i]);
        peaks[strip][lower] = fmax(own[0], own[1]);
    }
    UNROLL for (int distance = 1; distance <= 2; distance++) FOR_EACH_ROW(strip, lower)
        peaks[strip][lower] = fmax(peaks[strip][lower], as_float(exchange(as_uint(peaks[strip][lower]), distance)));
    FOR_EACH_ROW(strip, lower) {
        row_t *row = &rows[strip][lower];
        const float peak = peaks[strip][lower];
        const float base = bases[strip][lower] = peak == -INFINITY ? 0.0f : peak;
        row->decay = power_of_two((row->peak - base) * exponent);
        row->peak = peak;
        largest = fmax(largest, fabs(base));
    }
    // One fma gives a share's exponent, but the rounding of base * exponent is harmless only while that is small.
    if (largest * exponent > 128.0f) FOR_EACH_ROW(strip, lower) {
        FOR_EACH_SCORE(lower, i, TILE_N) scores[strip][i] -= bases[strip][lower];
        bases[strip][lower] = 0.0f;
        PIN_FLOAT(bases[strip][lower]);
    }
    FOR_EACH_ROW(strip, lower) {
        float *x = scores[strip];
        row_t *row = &rows[strip][lower];
        const float offset = -bases[strip][lower] * exponent;
        float totals[] = {row->total * row->decay, 0.0f};
        FOR_EACH_SCORE(lower, i, TILE_N) totals[i % 2] += x[i] = power_of_two(fma(x[i], exponent, offset));
        row->total = totals[0] + totals[1];
        if (CLEARS_NAN && isnan(row->total)) {
            row->decay = 0.0f;
            FOR_EACH_SCORE(lower, i, TILE_N) x[i] = 0.0f;
        }
    }
}

INLINE void rescale(float sums[STRIPS][PADDED_WIDTH / 2], row_t rows[STRIPS][2]) {
    PIN_SUMS(sums);
    FOR_EACH_ROW(strip, lower) FOR_EACH_SCORE(lower, i, PADDED_WIDTH) sums[strip][i] *= rows[strip][lower].decay;
    PIN_SUMS(sums);
}

INLINE void store_row(const args_t args, point_t at, const float *sums, const int lower, const row_t row) {
    const float total = across_row(row.total, true), inverse = normalizer(args, total);
#if HAS_STATISTICS
    if (at.i[2] < QUERIES && member() % 4 == 0)
        args.statistics[statistics_offset(args, at)] = (SCALES_FIRST ? row.peak : scaled(row.peak)) + log(total);
#endif
    UNROLL for (int j = 0; j < CEIL_DIV(WIDTH, 32); j++) {
        const floatv vector = own_vector(sums + 16 * j, lower, false);
        at.i[3] = 32 * j + member() % 4 * LANES;
        at.lanes = lanes_before(at.i[3], WIDTH);
        if (at.i[2] < QUERIES && at.i[3] < WIDTH) finish(args, at, vector * inverse);
    }
}

INLINE void store_rows(const args_t args, const point_t tile, float sums[STRIPS][PADDED_WIDTH / 2],
                       row_t rows[STRIPS][2]) {
    FOR_EACH_ROW(strip, lower) {
        point_t at = tile;
        at.i[2] += own_row(strip, lower);
        store_row(args, at, sums[strip], lower, rows[strip][lower]);
    }
}
