// A product of plain matrices on Hopper. One work item keeps the copy engine filling a ring of stages, tile after tile.
//
// Either all multiplying warps share each tile, or with ALTERNATES each team of four has tiles of its own. One team
// then stores its results while the other multiplies.

#define STAGE_BYTES (src_BYTES + weights_BYTES)
#define BOX_ROWS 64
#define BOX_BYTES (BOX_ROWS * 128)
#define STEPS CEIL_DIV(K, TILE_K)
#define FIRST_STEP(tile) (tile.i[3] * PART_STEPS)
#define END_STEP(tile) min((int)((tile.i[3] + 1) * PART_STEPS), STEPS)
#define FOR_EACH_TILE(tile)                                                                                            \
    NO_UNROLL for (index_t number = get_group_id(0); locate(args, number, &tile); number += get_num_groups(0))
#define FOR_EACH_STEP(step, tile)                                                                                      \
    NO_UNROLL for (int step = FIRST_STEP(tile); step < END_STEP(tile); step++, advance(&ring))

#define COPY_BOXES(name, map, sheet, first_line)                                                                       \
    UNROLL for (int box = 0; box < name##_BYTES / BOX_BYTES; box++) {                                                  \
        const int line = first_line + box * BOX_ROWS, k = step * TILE_K;                                               \
        const int4 at = name##_ALONG_DEPTH ? (int4)(k, line, tile.i[0], 0) : (int4)(line, k, tile.i[0], 0);            \
        copy_box(sheet + box * BOX_BYTES, map, at, is_full(ring));                                                     \
    }

INLINE void fetch_tiles(const args_t args, global const uchar *maps, ring_t ring) {
    point_t tile;
    FOR_EACH_TILE(tile) FOR_EACH_STEP(step, tile) {
        claim(ring, STAGE_BYTES);
        COPY_BOXES(src, maps, sheets(ring), tile.i[1])
        COPY_BOXES(weights, maps + MAP_BYTES, sheets(ring) + src_BYTES, tile.i[2])
    }
}

INLINE void skip(ring_t *ring, const uint steps) {
    ring->stage += steps;
    ring->parity ^= ring->stage / STAGES % 2;
    ring->stage %= STAGES;
}

INLINE void multiply_tiles(const args_t args, ring_t ring) {
    point_t tile;
    uint taken = 0;
    if (ALTERNATES) start_turns();
    FOR_EACH_TILE(tile) {
        if (ALTERNATES && taken++ % TEAMS != own_team()) {
            skip(&ring, END_STEP(tile) - FIRST_STEP(tile));
            continue;
        }
        term_t sums[STRIPS][WARP_N / 2];
        clear(sums);
        shared_t in_use = 0;
        if (ALTERNATES) await_own_turn();
        FOR_EACH_STEP(step, tile) {
            await_stage(ring);
            multiply(sums, sheets(ring), sheets(ring) + src_BYTES, true);
            AWAIT_PRODUCTS(1);
            if (in_use) release(in_use);
            in_use = is_free(ring);
        }
        if (ALTERNATES) pass_turn_on();
        AWAIT_PRODUCTS(0);
        PIN_SUMS(sums);
        release(in_use);
        UNROLL for (int strip = 0; strip < STRIPS; strip++) store_strip(args, tile, strip, sums[strip], false);
    }
}

kernel WHOLE_GROUP void gemm_streamed(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(memory, STAGES * (STAGE_BYTES + BARRIER_BYTES) + 2 * MAP_BYTES);
    const shared_t drafts = memory + STAGES * STAGE_BYTES;
    global uchar *maps = args.maps + get_group_id(0) * 2 * MAP_BYTES;
    const ring_t ring = {memory, drafts + 2 * MAP_BYTES, STAGES, STAGE_BYTES, 0, 0};

    make_barriers(ring, WARPS_DOWN * WARPS_ACROSS);
    MAKE_MAP(0, src, BOX_ROWS)
    MAKE_MAP(1, weights, BOX_ROWS)
    barrier(CLK_LOCAL_MEM_FENCE);

    if (member() / 32 >= MULTIPLIERS) {
        give_registers();
        if (member() == 32 * MULTIPLIERS) fetch_tiles(args, maps, ring);
    } else {
        take_registers();
        multiply_tiles(args, ring);
    }
}
