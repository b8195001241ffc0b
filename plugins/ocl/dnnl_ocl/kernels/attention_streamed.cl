// Attention on Hopper (Shah et al., "FlashAttention-3"). The copy engine fills one ring with sheets of keys and values,
// and another with the queries of tile after tile. The warps never meet: each team of four has its own queries, and
// works out their exponentials while the other teams multiply.
//
// As in attention.cl, a turn multiplies by its own keys and by the values of the turn before.

#define STAGE_BYTES (key_BYTES > value_BYTES ? key_BYTES : value_BYTES)
#define FOR_EACH_TILE(tile) NO_UNROLL for (index_t wave = 0; locate_in_wave(args, wave, &tile); wave++)

// The last queries see the most keys, so they start first. Every other wave goes backwards, which evens out the work.
INLINE bool locate_in_wave(const args_t args, const index_t wave, point_t *tile) {
    const index_t groups = get_num_groups(0), group = get_group_id(0);
    const index_t number = POINTS - 1 - wave * groups - (wave % 2 ? groups - 1 - group : group);
    return number >= 0 && locate(args, number, tile);
}

INLINE int first_key(const args_t args, const point_t tile) {
    return WINDOW ? window_start(args, tile.i[2]) / TILE_N * TILE_N : 0;
}

INLINE int turns_of(const args_t args, const point_t tile) {
    int turns = CEIL_DIV(horizon(args, tile.i[2] + TILE_M - 1) - first_key(args, tile), TILE_N);
    PIN_WORD(turns);  // Given a constant, the compiler unrolls every turn in spite of NO_UNROLL.
    return turns;
}

// An operand with one image serves all images.
#define FETCH(name, map, ring, token, head)                                                                            \
    do {                                                                                                               \
        const shape_t shape = name##_SHAPE;                                                                            \
        const int image = shape.dims[3] > 1 ? tile.i[0] : 0;                                                           \
        claim(ring, name##_BYTES);                                                                                     \
        UNROLL for (int panel = 0; panel < name##_BYTES / name##_ROWS / 128; panel++)                                  \
            copy_box(sheets(ring) + panel * name##_ROWS * 128, map, (int4)(64 * panel, token, head, image),            \
                     is_full(ring));                                                                                   \
        advance(&ring);                                                                                                \
    } while (0)

INLINE void fetch_tiles(const args_t args, global const uchar *maps, ring_t queries, ring_t ring) {
    point_t tile;
    FOR_EACH_TILE(tile) {
        const int turns = turns_of(args, tile), head = quotient(tile.i[1], HEADS_PER_KEY);
        if (turns <= 0) continue;
        NO_UNROLL for (int turn = 0, start = first_key(args, tile); turn <= turns; turn++, start += TILE_N) {
            if (turn < turns) FETCH(key, maps + MAP_BYTES, ring, start, head);
            if (turn == 0) FETCH(query, maps, queries, tile.i[2], tile.i[1]);
            else FETCH(value, maps + 2 * MAP_BYTES, ring, start - TILE_N, head);
        }
    }
}

// Waits for the next sheet, and moves on to the one after it.
INLINE ring_t next_sheet(ring_t *ring) {
    const ring_t taken = *ring;
    await_stage(taken);
    advance(ring);
    return taken;
}

INLINE void attend(const args_t args, ring_t query_ring, ring_t ring) {
    point_t tile;
    start_turns();
    FOR_EACH_TILE(tile) {
        const int start = first_key(args, tile), turns = turns_of(args, tile);
        float scores[STRIPS][TILE_N / 2], sums[STRIPS][PADDED_WIDTH / 2];
        uint shares[STRIPS][TILE_N / 4];
        row_t rows[STRIPS][2];
        start_rows(scores, sums, rows);
        if (turns > 0) {
            const ring_t queries = next_sheet(&query_ring);
            ring_t keys = next_sheet(&ring);
            await_own_turn();
            score(scores, sheets(queries), sheets(keys), false);
            pass_turn_on();
            AWAIT_PRODUCTS(0);
            PIN_SUMS(scores);
            release(is_free(keys));
            share_out(args, tile, start, scores, rows);
            narrow(shares, scores);
            await_stage(ring);
            NO_UNROLL for (int turn = 1; turn < turns; turn++) {
                keys = ring;
                advance(&ring);
                const ring_t values = next_sheet(&ring);
                await_own_turn();
                score(scores, sheets(queries), sheets(keys), false);
                weigh(sums, shares, sheets(values), true);
                pass_turn_on();
                AWAIT_PRODUCTS(1);
                PIN_SUMS(scores);
                release(is_free(keys));
                share_out(args, tile, start + turn * TILE_N, scores, rows);
                PIN_SUMS(scores);
                await_stage(ring);  // Its loop keeps the next wait from being hoisted above the exponentials.
                AWAIT_PRODUCTS(0);
                release(is_free(values));
                rescale(sums, rows);
                narrow(shares, scores);
            }
            release(is_free(queries));
            const ring_t values = next_sheet(&ring);
            weigh(sums, shares, sheets(values), true);
            AWAIT_PRODUCTS(0);
            PIN_SUMS(sums);
            release(is_free(values));
        }
        store_rows(args, tile, sums, rows);
    }
}

kernel WHOLE_GROUP void attention_streamed(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(memory, QUERY_STAGES * (query_BYTES + BARRIER_BYTES) + STAGES * (STAGE_BYTES + BARRIER_BYTES) +
                              3 * MAP_BYTES);
    const shared_t stages = memory + QUERY_STAGES * query_BYTES, drafts = stages + STAGES * STAGE_BYTES;
    const ring_t queries = {memory, drafts + 3 * MAP_BYTES, QUERY_STAGES, query_BYTES, 0, 0};
    const ring_t ring = {stages, queries.barriers + QUERY_STAGES * BARRIER_BYTES, STAGES, STAGE_BYTES, 0, 0};
    global uchar *maps = args.maps + get_group_id(0) * 3 * MAP_BYTES;

    make_barriers(queries, MULTIPLIERS);
    make_barriers(ring, MULTIPLIERS);
    MAKE_MAP(0, query, query_ROWS)
    MAKE_MAP(1, key, key_ROWS)
    MAKE_MAP(2, value, value_ROWS)
    barrier(CLK_LOCAL_MEM_FENCE);

    if (member() / 32 >= MULTIPLIERS) {
        give_registers();
        if (member() == 32 * MULTIPLIERS) fetch_tiles(args, maps, queries, ring);
    } else {
        take_registers();
        attend(args, queries, ring);
    }
}
