// Attention for a few queries, on tensor cores, where reading keys and values is all the cost. A work-group takes up to
// eight rows, which are the queries of all heads that share a key head, and a panel of 64 of the values' features. Its
// warps take 16 keys each in a turn, straight from memory into registers, and work-groups take the turns in rotation.

#define WARPS (GROUP_SIZE / 32)
#define SLICES CEIL_DIV(DEPTH, 32)
#define PITCH 68  // For a row of a warp: its sums, its peak and its total.
#define FOR_EACH_KEY(i) UNROLL for (int i = 0; i < 4; i++)

INLINE void fetch_words(global const ushort *first, const bool exists, uint words[4]) {
    const uint4 pairs = fetch_pairs(first, exists);
    words[0] = pairs.x, words[1] = pairs.y, words[2] = pairs.z, words[3] = pairs.w;
}

// Lane 4r + q has the scores of row r for these keys of its warp.
INLINE int own_key(const int i) { return get_local_id(0) % 4 * 2 + i / 2 * 8 + i % 2; }

// The order of the features is free, as long as queries and results follow it. It reads past the length too, so that it
// need not wait for that.
INLINE void fetch_turn(const args_t args, const point_t tile, const index_t first, uint keys[2][4 * SLICES],
                       uint values[4][4]) {
    const int r = get_local_id(0) % 32 / 4, q = get_local_id(0) % 4;
    UNROLL for (int h = 0; h < 2; h++) UNROLL for (int slice = 0; slice < SLICES; slice++) {
        const point_t at = point_of_key(tile, first + 8 * h + r, 32 * slice + 8 * q);
        fetch_words(args.key + key_offset(args, at), at.i[2] < ALL_KEYS & at.i[3] < DEPTH, &keys[h][4 * slice]);
    }
    FOR_EACH_KEY(i) {
        const point_t at = point_of_key(tile, first + own_key(i), tile.i[3] + 8 * r);
        fetch_words(args.value + value_offset(args, at), at.i[2] < ALL_KEYS & at.i[3] < WIDTH, values[i]);
    }
}

// The shared cache stays coherent, so it may be filled while earlier steps still write the last key.
INLINE void fetch_turn_ahead(const args_t args, const point_t tile, const index_t first) {
    const index_t key = first + get_local_id(0) % 16;
    const int feature = get_local_id(0) % 32 / 16 * 32;
    if (key >= ALL_KEYS) return;
    UNROLL for (int n = 0; n < DEPTH; n += 64)
        if (n + feature < DEPTH) fetch_ahead(args.key + key_offset(args, point_of_key(tile, key, n + feature)));
    const point_t at = point_of_key(tile, key, tile.i[3] + feature);
    if (at.i[3] < WIDTH) fetch_ahead(args.value + value_offset(args, at));
}

// Of the four sums of each instruction, the last two are for rows 8 to 15, which are zeros.
INLINE void add_turn(const args_t args, const point_t tile, const index_t first, const uint queries[4 * SLICES],
                     float *peak, float *total, float sums[8][4]) {
    const point_t row = point_of_row(tile, get_local_id(0) % 32 / 4, 0);
    uint keys[2][4 * SLICES], v[4][4];
    fetch_turn(args, tile, first, keys, v);
    float products[2][4], x[4], highest = *peak;
    UNROLL for (int i = 0; i < 8; i++) products[i / 4][i % 4] = 0.0f;
    UNROLL for (int n = 0; n < 4 * SLICES; n += 2) {
        const uint a[4] = {queries[n], 0, queries[n + 1], 0};
        UNROLL for (int h = 0; h < 2; h++) multiply(products[h], a, keys[h][n], keys[h][n + 1]);
    }
    FOR_EACH_KEY(i) {
        const index_t key = first + own_key(i);
        const bool is_seen = key >= window_start(args, row.i[2]) & key < horizon(args, row.i[2]);
        x[i] = is_seen ? masked(args, row, key, products[i / 2][i % 2] * SCALE) : -INFINITY;
        highest = fmax(highest, x[i]);
        UNROLL for (int n = 0; n < 4 * HAS_LENGTHS; n++) v[i][n] = key < KEYS ? v[i][n] : 0;
    }
    highest = across_row(highest, false);
    float decay = share_of(*peak, highest);
    *peak = highest, *total *= decay;
    FOR_EACH_KEY(i) *total += x[i] = share_of(x[i], highest);
    if (CLEARS_NAN && isnan(*total)) decay = x[0] = x[1] = x[2] = x[3] = 0.0f;

    const uint shares[4] = {PAIR_OF_SHARES(x[0], x[1]), 0, PAIR_OF_SHARES(x[2], x[3]), 0};
    UNROLL for (int j = 0; j < 8; j++) {
        const uint selector = j % 2 ? 0x7632 : 0x5410;
        sums[j][0] *= decay, sums[j][1] *= decay;
        multiply(sums[j], shares, pick_bytes(v[0][j / 2], v[1][j / 2], selector),
                 pick_bytes(v[2][j / 2], v[3][j / 2], selector));
    }
}

INLINE void store_rows(const args_t args, const point_t tile, local const float *of_warps) {
    NO_UNROLL for (int n = get_local_id(0) * LANES; n < ROWS * 64; n += GROUP_SIZE * LANES) {
        point_t at = point_of_row(tile, n / 64, tile.i[3] + n % 64);
        if (tile.i[2] + n / 64 >= HEADS_PER_KEY * QUERIES || at.i[3] >= WIDTH) continue;
        partial_t parts[WARPS];
        UNROLL for (int warp = 0; warp < WARPS; warp++) {
            local const float *own = of_warps + (warp * ROWS + n / 64) * PITCH;
            const partial_t part = {own[64], own[65], *(local const floatv *)(own + n % 64)};
            parts[warp] = part;
        }
        deliver(args, at, merged(parts, WARPS));
    }
}

kernel WHOLE_GROUP void attention_few(PARAMETERS) {
    args_t args = ARGUMENTS;
    LOCAL_ARRAY(float4, of_warps, WARPS * ROWS * PITCH / 4, 0);
    const int warp = get_local_id(0) / 32, r = get_local_id(0) % 32 / 4, q = get_local_id(0) % 4;
    point_t tile;
    locate(args, GROUP_NUMBER, &tile);
    if (!SKIPS_KEYS) fetch_turn_ahead(args, tile, tile.i[4] * TURN + 16 * warp);
    AWAIT_EARLIER_STEPS;

    READ_LENGTH(tile);
    uint queries[4 * SLICES];
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
        const point_t at = point_of_row(tile, r, 32 * slice + 8 * q);
        fetch_words(args.query + query_offset(args, at), at.i[3] < DEPTH, &queries[4 * slice]);
    }
    float peak = -INFINITY, total = 0.0f, sums[8][4] = {{0.0f}};
    index_t first = start_of_keys(args) + tile.i[4] * TURN;
    NO_UNROLL do {
        add_turn(args, tile, first + 16 * warp, queries, &peak, &total, sums);
        first += PARTS * TURN;
    } while (first < end_of_keys(args));

    // The lane has features 16q to 16q + 15 of its row.
    total = across_row(total, true);
    local float4 *own = of_warps + (warp * ROWS + r) * (PITCH / 4);
    if (r < ROWS) {
        UNROLL for (int n = 0; n < 4; n++) {
            const int j = n % 2 * 4, i = n / 2;
            own[4 * q + n] = (float4)(sums[j][i], sums[j + 1][i], sums[j + 2][i], sums[j + 3][i]);
        }
        if (q == 0) own[16] = (float4)(peak, total, 0.0f, 0.0f);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    store_rows(args, tile, (local const float *)of_warps);
}
