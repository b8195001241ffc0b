// A work item per result, for the smallest device: no vectors, no local memory, a handful of registers.

kernel void gemm_simple(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t result;
    if (!locate(args, work_item(), &result)) return;
    const index_t batch = result.i[0], row = result.i[1], column = result.i[2];

    term_t sum = 0, total = 0;
    index_t taken = 0;
    NO_UNROLL for (index_t tap = 0; tap < TAPS; tap++) {
        if (!src_exists(args, src_point(args, batch, row, tap, 0))) continue;
        NO_UNROLL for (index_t first = 0, terms; first < K; first += terms) {
            terms = min((index_t)K - first, (index_t)RUN_OF_TERMS);
            if (NEEDS_RUNS(DEPTH) && ends_run(&taken, terms)) total += sum, sum = 0;
            for (index_t k = first; k < first + terms; k++)
                sum += TERM(src, src_element(args, src_point(args, batch, row, tap, k)))
                     * TERM(weights, weights_element(args, weights_point(args, batch, column, tap, k)));
        }
    }
    const point_t at = dst_point(args, batch, row, column);
    DELIVER(args, at, CONCLUDE(args, at, total + sum));
}
