// Attention for a few queries, where reading keys and values is all the cost. A work-group takes ROWS rows, and its
// part of the turns of TURN keys. In a turn, each score has a work item. Then each work item adds up one vector of the
// values of some keys, with a softmax of its own, so that the group need not agree on a maximum.

#define VECTORS (WIDTH / LANES)
#define SLICES (GROUP_SIZE / VECTORS)
#define FOR_EACH_ROW(row) UNROLL for (int row = 0; row < ROWS; row++)

INLINE float score_of(const args_t args, const point_t tile, const int row, const index_t key) {
    const point_t at = point_of_row(tile, row, 0);
    if (key < window_start(args, at.i[2]) || key >= horizon(args, at.i[2])) return -INFINITY;
    floatv sums = 0.0f;
    _Pragma("unroll 8") for (int feature = 0; feature < DEPTH; feature += LANES) {
        const floatv query = load_query(args, point_of_row(tile, row, feature)) * QUERY_SCALE;
        sums += query * load_key(args, point_of_key(tile, key, feature));
    }
    return masked(args, at, key, (sums.x + sums.y + (sums.z + sums.w)) * SCORE_SCALE);
}

INLINE void add_turn(const args_t args, const point_t tile, const index_t first, local const float *scores,
                     partial_t own[ROWS]) {
    const int slice = get_local_id(0) / VECTORS, feature = get_local_id(0) % VECTORS * LANES;
    const int count = slice < SLICES ? min((index_t)TURN, (index_t)(KEYS - first)) : 0;
    FOR_EACH_ROW(row) {
        float peak = own[row].peak;
        for (int key = slice; key < count; key += SLICES) peak = fmax(peak, scores[key * ROWS + row]);
        const float decay = share_of(own[row].peak, peak);
        own[row].peak = peak, own[row].total *= decay, own[row].sums *= CLEARS_NAN && isnan(decay) ? 0.0f : decay;
    }
    _Pragma("unroll 4") for (int key = slice; key < count; key += SLICES) {
        const floatv value = load_value(args, point_of_key(tile, first + key, feature));
        FOR_EACH_ROW(row) {
            const float share = share_of(scores[key * ROWS + row], own[row].peak);
            own[row].total += share, own[row].sums += value * (CLEARS_NAN && isnan(share) ? 0.0f : share);
        }
    }
}

kernel WHOLE_GROUP void attention_decoding(PARAMETERS) {
    args_t args = ARGUMENTS;
    LOCAL_ARRAY(partial_t, of_items, GROUP_SIZE, 0);
    LOCAL_ARRAY(float, scores, TURN * ROWS, GROUP_SIZE * sizeof(partial_t));
    const int item = get_local_id(0);
    point_t tile;
    locate(args, GROUP_NUMBER, &tile);
    tile.lanes = LANES;
    READ_LENGTH(tile);

    const partial_t none = NO_KEYS;
    partial_t own[ROWS];
    FOR_EACH_ROW(row) own[row] = none;
    const index_t end = end_of_keys(args);
    NO_UNROLL for (index_t first = start_of_keys(args) + tile.i[4] * TURN; first < end; first += PARTS * TURN) {
        NO_UNROLL for (int n = item; n < TURN * ROWS; n += GROUP_SIZE)
            scores[n] = score_of(args, tile, n % ROWS, first + n / ROWS);
        barrier(CLK_LOCAL_MEM_FENCE);
        add_turn(args, tile, first, scores, own);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    FOR_EACH_ROW(row) {
        of_items[item] = own[row];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < VECTORS && tile.i[2] + row < HEADS_PER_KEY * QUERIES) {
            partial_t all = none;
            for (int slice = 0; slice < SLICES; slice++)
                all.peak = fmax(all.peak, of_items[slice * VECTORS + item].peak);
            for (int slice = 0; slice < SLICES; slice++) add_part(&all, of_items[slice * VECTORS + item]);
            deliver(args, point_of_row(tile, row, item * LANES), all);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
