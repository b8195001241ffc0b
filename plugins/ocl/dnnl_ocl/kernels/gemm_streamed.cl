// A product of plain matrices on Hopper. One work item keeps the copy engine filling a ring of stages, tile after tile,
// and the multiplying warps meet it only at two barriers per stage: one says that it is full, and one that it is free.

#define STAGE_BYTES (src_BYTES + weights_BYTES)
#define MULTIPLIERS (WARPS_DOWN * WARPS_ACROSS)
#define STEPS CEIL_DIV(K, TILE_K)
#define FOR_EACH_TILE(tile)                                                                                            \
    NO_UNROLL for (index_t number = get_group_id(0); locate(args, number, &tile); number += get_num_groups(0))
#define FOR_EACH_STEP(step, tile)                                                                                      \
    NO_UNROLL for (int step = tile.i[3] * PART_STEPS; step < min((int)((tile.i[3] + 1) * PART_STEPS), STEPS);          \
                   step++, advance(&ring))

typedef struct {
    shared_t start;
    uint stage, parity;
} ring_t;

INLINE shared_t sheets(const ring_t ring) { return ring.start + ring.stage * STAGE_BYTES; }
INLINE shared_t is_full(const ring_t ring) {
    return ring.start + STAGES * STAGE_BYTES + 2 * MAP_BYTES + 16 * ring.stage;
}
INLINE shared_t is_free(const ring_t ring) { return is_full(ring) + 8; }

INLINE void advance(ring_t *ring) {
    if (++ring->stage == STAGES) ring->stage = 0, ring->parity ^= 1;
}

#define COPY_BOXES(name, map, sheet, first_line)                                                                       \
    UNROLL for (int box = 0; box < name##_BYTES / BOX_BYTES; box++) {                                                  \
        const int line = first_line + box * BOX_ROWS, k = step * TILE_K;                                               \
        copy_box(sheet + box * BOX_BYTES, map, name##_ALONG_DEPTH ? k : line, name##_ALONG_DEPTH ? line : k,           \
                 tile.i[0], is_full(ring));                                                                            \
    }

INLINE void fetch_tiles(const args_t args, global const uchar *maps, ring_t ring) {
    point_t tile;
    FOR_EACH_TILE(tile) FOR_EACH_STEP(step, tile) {
        await_round(is_free(ring), ring.parity ^ 1);
        expect_bytes(is_full(ring), STAGE_BYTES);
        COPY_BOXES(src, maps, sheets(ring), tile.i[1])
        COPY_BOXES(weights, maps + MAP_BYTES, sheets(ring) + src_BYTES, tile.i[2])
    }
}

INLINE void release(const shared_t barrier) {
    if (member() % 32 == 0) arrive(barrier);
}

INLINE void multiply_tiles(const args_t args, ring_t ring) {
    point_t tile;
    FOR_EACH_TILE(tile) {
        term_t sums[STRIPS][WARP_N / 2];
        clear(sums);
        shared_t in_use = 0;
        FOR_EACH_STEP(step, tile) {
            await_round(is_full(ring), ring.parity);
            multiply(sums, sheets(ring), sheets(ring) + src_BYTES, true);
            AWAIT_PRODUCTS(1);
            if (in_use) release(in_use);
            in_use = is_free(ring);
        }
        AWAIT_PRODUCTS(0);
        PIN_SUMS(sums);
        release(in_use);
        UNROLL for (int strip = 0; strip < STRIPS; strip++) store_strip(args, tile, strip, sums[strip], false);
    }
}

kernel WHOLE_GROUP void gemm_streamed(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(memory, STAGES * (STAGE_BYTES + 16) + 2 * MAP_BYTES);
    const shared_t drafts = memory + STAGES * STAGE_BYTES;
    global uchar *maps = args.maps + get_group_id(0) * 2 * MAP_BYTES;
    const ring_t ring = {memory, 0, 0};
    const uint warp = member() / 32;

    if (member() < STAGES) {
        const ring_t own = {memory, member(), 0};
        make_barrier(is_full(own), 1);
        make_barrier(is_free(own), MULTIPLIERS);
    }
    if (warp == MULTIPLIERS) {
        make_map(maps, drafts, args.src, src_SHAPE);
        make_map(maps + MAP_BYTES, drafts + MAP_BYTES, args.weights, weights_SHAPE);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // The four warps that hold the fetching work item give their registers to the other eight.
    if (warp >= MULTIPLIERS) {
        SM_90A("setmaxnreg.dec.sync.aligned.u32 40;");
        if (member() == 32 * MULTIPLIERS) fetch_tiles(args, maps, ring);
    } else {
        SM_90A("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles(args, ring);
    }
}
