// Moves a tile of "$name" from global to local memory, by way of registers so that the loads overlap arithmetic.
//
// A line is a row of src or a column of the weights. The tile is cut into pieces, single elements or vectors, which
// neighbouring work items take in the order of memory. In local memory it lies depth by depth.

// One vector more than the lines, so that a piece that runs along the depth spreads over the banks.
#define ${name}_PITCH ($tile_lines + LANES)
#define ${name}_PIECES ($tile_lines * TILE_K / $width)
#define ${name}_SHARE CEIL_DIV(${name}_PIECES, GROUP_SIZE)

typedef struct {
    ${name}_lanes_t pieces[${name}_SHARE];
} ${name}_share_t;

// Where this work item's nth piece starts in the tile; false if it has none.
INLINE bool ${name}_piece(const int n, int *line, int *depth) {
    const uint piece = (uint)get_local_id(0) % GROUP_SIZE + n * GROUP_SIZE;
    const uint per_run = ($along_depth ? TILE_K : $tile_lines) / $width;
    *line = $along_depth ? piece / per_run : piece % per_run * $width;
    *depth = $along_depth ? piece % per_run * $width : piece / per_run;
    return piece < ${name}_PIECES;
}

INLINE void fetch_${name}_share(const args_t args, const index_t batch, const index_t first_line,
                                const index_t first_depth, ${name}_share_t *share) {
    UNROLL for (int n = 0; n < ${name}_SHARE; n++) {
        int line_in_tile, depth_in_tile;
        if (!${name}_piece(n, &line_in_tile, &depth_in_tile)) continue;
        // Lines past the end repeat the last: their results are dropped. Depths past the end must add nothing.
        index_t line = first_line + line_in_tile, depth = first_depth + depth_in_tile;
        if (${lines}_FACTOR % $tile_lines) line = min(line, (index_t)($lines - ($along_depth ? 1 : $width)));
        const bool is_in_depth = (DEPTH > 0 && DEPTH % TILE_K == 0) || depth < DEPTH;
        const index_t k = TAPS == 1 ? depth : modulo(depth, K), tap = TAPS == 1 ? 0 : quotient(depth, K);
        const point_t at = ${name}_point(args, batch, line, tap, k);
        const bool exists = is_in_depth & ${name}_exists(args, at);
        if ($width == 1)
            share->pieces[n].lane[0] = exists ? ${name}_element(args, at) : 0;
        else
            share->pieces[n].vector = exists ? ${name}_run(args, at) : (${name}_vector_t)0;
    }
}

INLINE void stash_${name}_share(const ${name}_share_t *share, local term_t *tile) {
    UNROLL for (int n = 0; n < ${name}_SHARE; n++) {
        int line, depth;
        if (!${name}_piece(n, &line, &depth)) continue;
        local term_t *first = tile + depth * ${name}_PITCH + line;
        if ($width == 1) {
            *first = TERM($name, share->pieces[n].lane[0]);
        } else if ($along_depth) {
            const terms_t piece = {TERMS($name, share->pieces[n].vector)};
            UNROLL for (int lane = 0; lane < LANES; lane++) first[lane * ${name}_PITCH] = piece.lane[lane];
        } else {
            *(local termv *)first = TERMS($name, share->pieces[n].vector);
        }
    }
}
