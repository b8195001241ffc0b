// Convolution with one input channel per group. There is nothing to tile, so vectors run across the groups. A work item
// takes RUN outputs along the width, which share their weights and most of their inputs.

INLINE floatv weight_of(const args_t args, const point_t at, const tap_t tap) {
    const index_t group = quotient(at.i[1], MULTIPLIER), channel = modulo(at.i[1], MULTIPLIER);
    const point_t weight = {{group, channel, 0, tap.d, tap.h, tap.w}, at.lanes};
    return load_weights(args, weight);
}

INLINE point_t input_of(const args_t args, const point_t at, const tap_t tap) {
    point_t input = under_tap(args, at, tap);
    input.i[1] = quotient(at.i[1], MULTIPLIER);
    return input;
}

// With ALWAYS_LOADS, a tap in the padding reads the image's first element. Loads that wait for no condition overlap.
INLINE floatv load_input(const args_t args, point_t input, const bool exists) {
    if (ALWAYS_LOADS && !exists) input.i[2] = input.i[3] = input.i[4] = 0;
    return widen_src(ALWAYS_LOADS || exists ? fetch_src(args, input) : (src_vector_t)0);
}

INLINE void add_row_of_taps(const args_t args, const point_t at, tap_t tap, const index_t taps, floatv sums[RUN]) {
#if RUN == 1
    UNROLL_TAPS for (index_t n = 0; n < taps; n++, tap.w++) {
        const point_t input = input_of(args, at, tap);
        const bool exists = is_input(args, input);
        const floatv x = load_input(args, input, exists), weight = weight_of(args, at, tap);
        if (exists) sums[0] += x * weight;
    }
#else
    const bool may_overhang = !IS_PADDED_W && OUTPUT_W_FACTOR % RUN;
    floatv weights[KERNEL_W];
    UNROLL for (tap.w = 0; tap.w < KERNEL_W; tap.w++) weights[tap.w] = weight_of(args, at, tap);
    UNROLL for (tap.w = 0; tap.w < (RUN - 1) * STRIDE_W + KERNEL_W; tap.w++) {
        const point_t input = input_of(args, at, tap);
        const bool exists = is_input(args, input) & (!may_overhang || input.i[4] < INPUT_W);
        const floatv x = load_input(args, input, exists);
        UNROLL for (int n = 0; n < RUN; n++)
            if (is_within(tap.w - n * STRIDE_W, KERNEL_W) && exists) sums[n] += x * weights[tap.w - n * STRIDE_W];
    }
#endif
}

kernel void depthwise(PARAMETERS) {
    const args_t args = ARGUMENTS;
    REGISTER_BUDGET
    point_t at;
    if (!locate(args, work_item(), &at)) return;

    floatv sums[RUN], totals[RUN];
    UNROLL for (int n = 0; n < RUN; n++) sums[n] = totals[n] = 0.0f;
    const bool has_runs = KERNEL_D * KERNEL_H * KERNEL_W > RUN_OF_TERMS;
    const bool has_inputs = !ALWAYS_LOADS || (INPUT_D > 0) & (INPUT_H > 0) & (INPUT_W > 0);
    index_t taken = 0;
    tap_t tap;
    for (tap.d = 0; tap.d < KERNEL_D && has_inputs; tap.d++)
        UNROLL_ROWS for (tap.h = 0; tap.h < KERNEL_H; tap.h++)
            for (tap.w = 0; tap.w < KERNEL_W; tap.w += RUN_OF_TERMS) {
                const index_t taps = min((index_t)(KERNEL_W - tap.w), (index_t)RUN_OF_TERMS);
                if (has_runs && ends_run(&taken, taps))
                    UNROLL for (int n = 0; n < RUN; n++) totals[n] += sums[n], sums[n] = 0.0f;
                add_row_of_taps(args, at, tap, taps, sums);
            }
    UNROLL for (int n = 0; n < RUN; n++, at.i[4]++)
        if (OUTPUT_W_FACTOR % RUN == 0 || at.i[4] < OUTPUT_W) finish(args, at, has_runs ? totals[n] + sums[n] : sums[n]);
}
