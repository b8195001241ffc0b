// The statistics of a channel are gathered in CHUNKS parts, whose sizes differ by at most one.

INLINE index_t chunk_size(const index_t chunk) { return POSITIONS / CHUNKS + (chunk < POSITIONS % CHUNKS); }

// Means are taken relative to the channel's first value. They then lose nothing to a large offset, and the mean of a
// constant is that constant.
INLINE floatv pivot_of(const args_t args, const point_t channel) {
    if (POSITIONS == 0) return 0.0f;
    point_t first = origin();
    first.i[1] = channel.i[1];
    first.lanes = channel.lanes;
    const floatv x = load_src(args, first);
    return fabs(x) < INFINITY ? x : (floatv)0;
}
