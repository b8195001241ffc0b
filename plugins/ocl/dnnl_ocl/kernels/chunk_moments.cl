// The mean of a chunk of a channel, and the sum of squares around that mean. A point is (chunk, channel).

INLINE floatv nth_value(const args_t args, const point_t part, const index_t n) {
    const index_t chunk = part.i[0];
    // A GPU wants neighbouring work items on neighbouring values, and a CPU each work item on a run of its own.
    index_t position = ARE_CHUNKS_INTERLEAVED
                         ? n * CHUNKS + chunk
                         : chunk * (POSITIONS / CHUNKS) + min(chunk, (index_t)(POSITIONS % CHUNKS)) + n;
    point_t at = part;
    at.i[0] = 0;
    MOVE_TO_POSITION(at, position)
    return load_src(args, at);
}

kernel void chunk_moments(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t part;
    if (!locate(args, work_item(), &part)) return;
    const index_t count = chunk_size(part.i[0]);
    const floatv pivot = pivot_of(args, part);

    sum_t values = empty_sum(), squares = empty_sum();
    for (index_t n = 0; n < count; n++) accumulate(&values, nth_value(args, part, n) - pivot);
    const floatv mean = values.total / fmax((float)count, 1.0f);
    for (index_t n = 0; n < count; n++) {
        const floatv deviation = nth_value(args, part, n) - pivot - mean;
        accumulate(&squares, deviation * deviation);
    }
    store_chunk_means(args, part, mean);
    store_chunk_squares(args, part, squares.total);
}
