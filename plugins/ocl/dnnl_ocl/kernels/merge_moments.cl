// A channel's mean and variance from those of its chunks (Chan, Golub and LeVeque, 1979).

kernel void merge_moments(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t channel;
    if (!locate(args, work_item(), &channel)) return;
    const float count = fmax((float)POSITIONS, 1.0f);

    sum_t values = empty_sum(), squares = empty_sum();
    for (point_t part = channel; part.i[0] < CHUNKS; part.i[0]++)
        accumulate(&values, (float)chunk_size(part.i[0]) * load_chunk_means(args, part));
    const floatv mean = values.total / count;
    for (point_t part = channel; part.i[0] < CHUNKS; part.i[0]++) {
        const floatv shift = load_chunk_means(args, part) - mean;
        accumulate(&squares, load_chunk_squares(args, part) + (float)chunk_size(part.i[0]) * shift * shift);
    }
    store_mean(args, channel, pivot_of(args, channel) + mean);
    store_variance(args, channel, squares.total / count);
}
