// A work item per result, for the smallest device: no vectors, no local memory, a handful of registers.

kernel void gemm_simple(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t result;
    if (!locate(args, work_item(), &result)) return;
    const index_t batch = result.i[0], row = result.i[1], column = result.i[2];

    float sum = 0.0f;
    NO_UNROLL for (index_t tap = 0; tap < TAPS; tap++) {
        if (!src_exists(src_point(args, batch, row, tap, 0))) continue;
        for (index_t k = 0; k < K; k++)
            sum += load_src(args, src_point(args, batch, row, tap, k))
                 * load_weights(args, weights_point(args, batch, column, tap, k));
    }
    finish(args, dst_point(args, batch, row, column), sum);
}
