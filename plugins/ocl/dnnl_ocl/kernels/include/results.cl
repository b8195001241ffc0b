// Where the sums of a tile go. A tile's point is its batch, first row, first column, and its part of the depth.

// False if the vector lies outside dst. `at` is then some place inside, so that loads need not wait for a branch.
INLINE bool locate_result(const args_t args, const point_t tile, const int down, const int across, point_t *at) {
    const bool has_row = M_FACTOR % TILE_M == 0 || tile.i[1] + down < M;
    const bool has_column = N_FACTOR % TILE_N == 0 || tile.i[2] + across < N;
    const index_t row = has_row ? tile.i[1] + down : 0, column = has_column ? tile.i[2] + across : 0;
#if IS_SPLIT
    *at = tile;
    at->i[1] = row, at->i[2] = column, at->lanes = LANES;
    return has_row & has_column;
#else
    *at = dst_point(args, tile.i[0], row, column);
    const bool exists = dst_exists(args, *at);
    if (!exists) *at = dst_point(args, 0, 0, column);
    at->lanes = lanes_before(column, N);
    return has_row & has_column & exists;
#endif
}
