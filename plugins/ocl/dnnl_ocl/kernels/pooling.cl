// A work item per vector of outputs. Vectors run along the batch or the channels, so their lanes share one window.

kernel void pooling(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;

    floatv peak = -INFINITY;
    sum_t sum = empty_sum();
    index_t inputs = 0;
    tap_t tap;
    FOR_EACH_TAP(tap) {
        const point_t input = under_tap(at, tap);
        if (!is_input(input)) continue;
        const floatv x = load_src(args, input);
        peak = binary_max(peak, x);
        accumulate(&sum, x);
        inputs++;
    }
    if (IS_MAX)
        finish(args, at, inputs ? peak : (floatv)LOWEST);
    else
        finish(args, at, sum.total / (COUNTS_PADDING ? KERNEL_VOLUME : (float)inputs));
}
