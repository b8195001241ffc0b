// A work item computes ROWS x VECTORS vectors of results in registers, straight from global memory. It needs no local
// memory and no barrier, which suits CPUs. The weights hold whole vectors up to column PADDED_N.

#define FOR_EACH_SUM(i, j) UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++)

// Rows and columns past the end repeat the last: their results are dropped.
INLINE void add_term(const args_t args, const point_t tile, const index_t tap, const index_t k,
                     termv sums[ROWS][VECTORS]) {
    const index_t batch = tile.i[0], top = tile.i[1], left = tile.i[2];
    termv b[VECTORS];
    UNROLL for (int j = 0; j < VECTORS; j++) {
        index_t column = left + j * LANES;
        if (PADDED_N % (VECTORS * LANES)) column = min(column, (index_t)(PADDED_N - LANES));
        b[j] = TERMS(weights, weights_run(args, weights_point(args, batch, column, tap, k)));
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
        const point_t at = src_point(args, batch, M_FACTOR % ROWS ? min(top + i, (index_t)(M - 1)) : top + i, tap, k);
        if (!src_exists(args, at)) continue;
        const term_t a = TERM(src, src_element(args, at));
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] += a * b[j];
    }
}

kernel void gemm_register(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t tile;
    if (!locate(args, work_item(), &tile)) return;
    const index_t batch = tile.i[0], top = tile.i[1], left = tile.i[2];

    // Only `results` is indexed by rolled loops, so `sums` stays in registers and the epilogue is compiled once.
    termv sums[ROWS][VECTORS], results[ROWS][VECTORS];
    FOR_EACH_SUM(i, j) sums[i][j] = results[i][j] = 0;

    index_t taken = 0;
    NO_UNROLL for (index_t tap = 0; tap < TAPS; tap++) {
        NO_UNROLL for (index_t first = 0, terms; first < K; first += terms) {
            terms = min((index_t)K - first, (index_t)RUN_OF_TERMS);
            if (NEEDS_RUNS(DEPTH) && ends_run(&taken, terms))
                FOR_EACH_SUM(i, j) results[i][j] += sums[i][j], sums[i][j] = 0;
            NO_UNROLL for (index_t k = first; k < first + terms; k++) add_term(args, tile, tap, k, sums);
        }
    }

    FOR_EACH_SUM(i, j) results[i][j] += sums[i][j];
    NO_UNROLL for (int i = 0; i < ROWS && top + i < M; i++) {
        NO_UNROLL for (int j = 0; j < VECTORS && left + j * LANES < N; j++) {
            point_t at = dst_point(args, batch, top + i, left + j * LANES);
            at.lanes = lanes_before(left + j * LANES, N);
            DELIVER(args, at, CONCLUDE(args, at, results[i][j]));
        }
    }
}
