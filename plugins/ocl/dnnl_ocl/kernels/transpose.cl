// A reorder in which src runs along READ_AXIS and dst along WRITE_AXIS. A square of SIDE x SIDE elements turns in local
// memory, so that both are accessed in whole vectors.

#define VECTORS_ACROSS (SIDE / LANES)
#define SHARE (SIDE * VECTORS_ACROSS / GROUP_SIZE)

// This work item's nth vector, which runs along one axis and lies some way across the other. False if outside.
INLINE bool locate_vector(point_t *at, const int n, const int along, const index_t length, const int across,
                          const index_t lines, int *line, int *start) {
    const uint vector = (uint)get_local_id(0) + n * GROUP_SIZE;
    *line = vector / VECTORS_ACROSS, *start = vector % VECTORS_ACROSS * LANES;
    at->i[across] += *line, at->i[along] += *start;
    at->lanes = lanes_before(at->i[along], length);
    return (length % SIDE == 0 || at->i[along] < length) & (lines % SIDE == 0 || at->i[across] < lines);
}

kernel WHOLE_GROUP void transpose(PARAMETERS) {
    const args_t args = ARGUMENTS;
    local src_t square[SIDE][SIDE + 4 / sizeof(src_t) + (sizeof(src_t) > 4)];  // Columns spread over the banks.
    point_t corner, at;
    locate(args, get_group_id(0), &corner);
    int line, start;

    src_lanes_t share[SHARE];
    UNROLL for (int n = 0; n < SHARE; n++) {
        at = corner;
        const bool exists = locate_vector(&at, n, READ_AXIS, READ_END, WRITE_AXIS, WRITE_END, &line, &start);
        share[n].vector = exists ? fetch_src(args, at) : (src_vector_t)0;
    }
    UNROLL for (int n = 0; n < SHARE; n++) {
        at = corner;
        locate_vector(&at, n, READ_AXIS, READ_END, WRITE_AXIS, WRITE_END, &line, &start);
        UNROLL for (int lane = 0; lane < LANES; lane++) square[line][start + lane] = share[n].lane[lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (int n = 0; n < SHARE; n++) {
        at = corner;
        if (!locate_vector(&at, n, WRITE_AXIS, WRITE_END, READ_AXIS, READ_END, &line, &start)) continue;
        src_lanes_t x;
        UNROLL for (int lane = 0; lane < LANES; lane++) x.lane[lane] = square[start + lane][line];
#if KEEPS_BITS
        put_dst(args, at, x.vector);
#else
        finish(args, at, widen_src(x.vector));
#endif
    }
}
