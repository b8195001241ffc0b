// What the kernels for a few queries share. Their rows are the queries of all heads that share a key head, and a tile's
// point is its image, key head, first row, first feature and part.

INLINE point_t point_of_row(point_t tile, const int row, const int feature) {
    const index_t number = min(tile.i[2] + row, (index_t)(HEADS_PER_KEY * QUERIES - 1));
    tile.i[1] = tile.i[1] * HEADS_PER_KEY + quotient(number, QUERIES), tile.i[2] = modulo(number, QUERIES);
    tile.i[3] = feature, tile.lanes = LANES;
    return tile;
}

INLINE point_t point_of_key(point_t tile, const index_t key, const int feature) {
    tile.i[2] = key, tile.i[3] = feature;
    return tile;
}

INLINE index_t start_of_keys(const args_t args) { return SKIPS_KEYS ? window_start(args, 0) : 0; }
INLINE index_t end_of_keys(const args_t args) { return HEEDS_HIDDEN_VALUES ? KEYS : horizon(args, QUERIES - 1); }

// Stores a result to dst, or, if the keys are split, to the partial results that attention_parts.cl merges.
INLINE void deliver(const args_t args, point_t at, const partial_t own) {
    if (PARTS == 1) finish(args, at, own.sums * normalizer(args, own.total));
#if MAY_SPLIT
    if (PARTS == 1) return;
    put_parts(args, at, own.sums);
    floatv peak_and_total = 0.0f;
    peak_and_total.x = own.peak, peak_and_total.y = own.total;
    if (at.i[3] == 0) at.i[3] = WIDTH, put_parts(args, at, peak_and_total);
#endif
}
