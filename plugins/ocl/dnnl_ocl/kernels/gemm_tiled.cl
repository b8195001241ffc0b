// A work-group computes TILE_M x TILE_N results from tiles in local memory, and each work item ITEM_M x ITEM_N of them
// in registers. Two buffers take turns, so one barrier per step of TILE_K is enough.

#define ITEMS_DOWN (TILE_M / ITEM_M)
#define ITEMS_ACROSS (TILE_N / ITEM_N)
#define VECTORS_DOWN (ITEM_M / LANES)
#define VECTORS_ACROSS (ITEM_N / LANES)
#define FOR_EACH_SUM(i, j)                                                                                             \
    UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < VECTORS_ACROSS; j++)

// A work item's vectors are spread over the tile, so that neighbours read neighbouring banks.
#define ROW(y, i) (((y) + (i) / LANES * ITEMS_DOWN) * LANES + (i) % LANES)
#define COLUMN(x, j) (((x) + (j) * ITEMS_ACROSS) * LANES)

INLINE void multiply_tiles(local const term_t *src, local const term_t *weights, const int y, const int x,
                           termv sums[ITEM_M][VECTORS_ACROSS]) {
    UNROLL for (int k = 0; k < TILE_K; k++) {
        terms_t a[VECTORS_DOWN];
        termv b[VECTORS_ACROSS];
        UNROLL for (int i = 0; i < VECTORS_DOWN; i++)
            a[i].vector = *(local const termv *)(src + k * src_PITCH + ROW(y, i * LANES));
        UNROLL for (int j = 0; j < VECTORS_ACROSS; j++)
            b[j] = *(local const termv *)(weights + k * weights_PITCH + COLUMN(x, j));
        FOR_EACH_SUM(i, j) sums[i][j] += a[i / LANES].lane[i % LANES] * b[j];
    }
}

// See padded_taps.cl. The loop indexes a copy, so that the sums themselves stay in registers.
INLINE void leave_out_padding(const args_t args, const point_t tile, const index_t first, const index_t end,
                              const int y, const int x, termv sums[ITEM_M][VECTORS_ACROSS]) {
    float witness = 0.0f;
    FOR_EACH_SUM(i, j) {
        const terms_t vector = {sums[i][j]};
        UNROLL for (int lane = 0; lane < LANES; lane++)
            if (IS_WITNESS(i == 0)) witness += vector.lane[lane];
    }
    if (isfinite(witness)) return;
    terms_t copy[ITEM_M * VECTORS_ACROSS];
    FOR_EACH_SUM(i, j) copy[i * VECTORS_ACROSS + j].vector = sums[i][j];
    NO_UNROLL for (int n = 0; n < ITEM_M * ITEM_N; n++) {
        const int i = n / ITEM_N, j = n / LANES % VECTORS_ACROSS, lane = n % LANES;
        term_t *sum = &copy[n / LANES].lane[lane];
        if (isnan((float)*sum)) *sum = direct_sum(args, tile, ROW(y, i), COLUMN(x, j) + lane, first, end, K);
    }
    FOR_EACH_SUM(i, j) sums[i][j] = copy[i * VECTORS_ACROSS + j].vector;
}

kernel WHOLE_GROUP void gemm_tiled(PARAMETERS) {
    const args_t args = ARGUMENTS;
    local termv src_tiles[2][TILE_K * src_PITCH / LANES], weights_tiles[2][TILE_K * weights_PITCH / LANES];

    REGISTER_BUDGET
    point_t tile;
    locate(args, get_group_id(0), &tile);
    const index_t batch = tile.i[0], top = tile.i[1], left = tile.i[2];
    const index_t first = !IS_SPLIT ? 0 : tile.i[3] * PART_DEPTH;
    const index_t end = !IS_SPLIT ? DEPTH : min((index_t)(first + PART_DEPTH), (index_t)DEPTH);

    // Neighbouring work items share a column in pairs, because local memory then serves both with one read.
    const uint item = get_local_id(0);
    const int x = item / 2 % ITEMS_ACROSS, y = item / (2 * ITEMS_ACROSS) * 2 + item % 2;

    termv sums[ITEM_M][VECTORS_ACROSS];
    FOR_EACH_SUM(i, j) sums[i][j] = 0;
    const bool has_runs = NEEDS_RUNS(MOST_TERMS);
    // The totals are seldom used, and in registers they would cost a third of the resident work-groups. An index that no
    // compiler can know keeps them in memory; NVIDIA's ignores `volatile` here.
    termv room[1 + ITEM_M][VECTORS_ACROSS], (*totals)[VECTORS_ACROSS] = room + (get_global_offset(0) != 0);
    if (has_runs) FOR_EACH_SUM(i, j) totals[i][j] = 0;

    src_share_t src_share;
    weights_share_t weights_share;
    fetch_src_share(args, batch, top, first, &src_share);
    fetch_weights_share(args, batch, left, first, &weights_share);
    int turn = 0;
    NO_UNROLL for (index_t next = first + TILE_K; next < end + TILE_K; next += TILE_K, turn ^= 1) {
        local term_t *src_tile = (local term_t *)src_tiles[turn], *weights_tile = (local term_t *)weights_tiles[turn];
        stash_src_share(&src_share, src_tile);
        stash_weights_share(&weights_share, weights_tile);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (next < end) {
            fetch_src_share(args, batch, top, next, &src_share);
            fetch_weights_share(args, batch, left, next, &weights_share);
        }
        multiply_tiles(src_tile, weights_tile, y, x, sums);
        if (has_runs && (next - first) % RUN_OF_TERMS == 0)
            FOR_EACH_SUM(i, j) totals[i][j] += sums[i][j], sums[i][j] = 0;
    }
    if (has_runs) FOR_EACH_SUM(i, j) sums[i][j] += totals[i][j];
    if (PADS_TAPS) leave_out_padding(args, tile, first, end, y, x, sums);

    // All loads come before all stores: no compiler may move a load of an operand past a store to dst.
    point_t at;
    FOR_EACH_SUM(i, j)
        if (locate_result(args, tile, ROW(y, i), COLUMN(x, j), &at)) sums[i][j] = CONCLUDE(args, at, sums[i][j]);
    FOR_EACH_SUM(i, j) if (locate_result(args, tile, ROW(y, i), COLUMN(x, j), &at)) DELIVER(args, at, sums[i][j]);
}
