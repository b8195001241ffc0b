// Convolution with one input channel per group. There is nothing to tile, so vectors run across the groups. A work item
// takes a block of ROWS x RUN outputs, which share their weights and most of their inputs.

#define FOR_EACH_OUTPUT(row, n) UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int n = 0; n < RUN; n++)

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

// With ALWAYS_LOADS, a tap in the padding reads the image's first element, because unconditional loads can overlap.
INLINE floatv load_input(const args_t args, point_t input, const bool exists) {
    if (ALWAYS_LOADS && !exists) input.i[2] = input.i[3] = input.i[4] = 0;
    return widen_src(ALWAYS_LOADS || exists ? fetch_src(args, input) : (src_vector_t)0);
}

INLINE floatv sum_of_one(const args_t args, const point_t at) {
    const bool has_runs = KERNEL_D * KERNEL_H * KERNEL_W > RUN_OF_TERMS;
    const bool has_inputs = !ALWAYS_LOADS || (INPUT_D > 0) & (INPUT_H > 0) & (INPUT_W > 0);
    floatv sum = 0.0f, total = 0.0f;
    index_t taken = 0;
    tap_t tap;
    for (tap.d = 0; tap.d < KERNEL_D && has_inputs; tap.d++)
        UNROLL_ROWS for (tap.h = 0; tap.h < KERNEL_H; tap.h++)
            for (index_t first = 0; first < KERNEL_W; first += RUN_OF_TERMS) {
                const index_t taps = min((index_t)(KERNEL_W - first), (index_t)RUN_OF_TERMS);
                if (has_runs && ends_run(&taken, taps)) total += sum, sum = 0.0f;
                UNROLL_TAPS for (tap.w = first; tap.w < first + taps; tap.w++) {
                    const point_t input = input_of(args, at, tap);
                    const bool exists = is_input(args, input);
                    const floatv x = load_input(args, input, exists), weight = weight_of(args, at, tap);
                    if (exists) sum += x * weight;
                }
            }
    return has_runs ? total + sum : sum;
}

INLINE bool is_output(const args_t args, const point_t at) {
    return (OUTPUT_H_FACTOR % ROWS == 0 || at.i[3] < OUTPUT_H) & (OUTPUT_W_FACTOR % RUN == 0 || at.i[4] < OUTPUT_W);
}

INLINE point_t in_block(point_t corner, const int row, const int n) {
    corner.i[3] += row, corner.i[4] += n;
    return corner;
}

#if ROWS * RUN > 1
#define SPAN ((RUN - 1) * STRIDE_W + KERNEL_W)

// Accumulates one input row into a block of outputs. Padding reads as zero, so the products need no conditions.
INLINE void add_inputs(const args_t args, const point_t at, const tap_t line, floatv sums[ROWS][RUN]) {
    floatv x[SPAN];
    tap_t tap = line;
    UNROLL for (tap.w = 0; tap.w < SPAN; tap.w++) {
        const point_t input = input_of(args, at, tap);
        const bool has_row = OUTPUT_H_FACTOR % ROWS == 0 || input.i[3] < INPUT_H;
        const bool has_column = OUTPUT_W_FACTOR % RUN == 0 || input.i[4] < INPUT_W;
        x[tap.w] = load_input(args, input, is_input(args, input) & has_row & has_column);
    }
    UNROLL for (int row = 0; row < ROWS; row++) {
        tap.h = line.h - row * STRIDE_H;
        if (ROWS > 1 && !is_within(tap.h, KERNEL_H)) continue;
        UNROLL for (tap.w = 0; tap.w < KERNEL_W; tap.w++) {
            const floatv weight = weight_of(args, at, tap);
            UNROLL for (int n = 0; n < RUN; n++) sums[row][n] += x[n * STRIDE_W + tap.w] * weight;
        }
    }
}

// Returns false if a weight may be infinite or NaN, since multiplying it by the padding's zeros would have given NaN.
INLINE bool add_up_block(const args_t args, const point_t at, floatv sums[ROWS][RUN]) {
    FOR_EACH_OUTPUT(row, n) sums[row][n] = 0.0f;
    tap_t line;
    for (line.d = 0; line.d < KERNEL_D; line.d++)
        UNROLL_LINES for (line.h = 0; line.h < (ROWS - 1) * STRIDE_H + KERNEL_H; line.h++)
            add_inputs(args, at, line, sums);
    // Such a weight makes every sum of its channel infinite or NaN, so checking one sum is enough.
    const lanes_t witness = {sums[0][0]};
    float all = 0.0f;
    UNROLL for (int lane = 0; lane < LANES; lane++) all += witness.lane[lane];
    return !(IS_PADDED_D | IS_PADDED_H | IS_PADDED_W) || isfinite(all);
}
#endif

kernel void depthwise(PARAMETERS) {
    const args_t args = ARGUMENTS;
    REGISTER_BUDGET
    point_t at;
    if (!locate(args, work_item(), &at)) return;
#if ROWS * RUN > 1
    floatv sums[ROWS][RUN];
    if (add_up_block(args, at, sums)) {
        // All loads come before the stores: no compiler may move a load of an operand past a store to dst.
        FOR_EACH_OUTPUT(row, n) {
            const point_t own = in_block(at, row, n);
            sums[row][n] = apply_post_ops(args, is_output(args, own) ? own : at, sums[row][n]);
        }
        FOR_EACH_OUTPUT(row, n)
            if (is_output(args, in_block(at, row, n))) store_dst(args, in_block(at, row, n), sums[row][n]);
        return;
    }
#endif
    NO_UNROLL for (int number = 0; number < ROWS * RUN; number++) {
        const point_t own = in_block(at, number / RUN, number % RUN);
        if (is_output(args, own)) finish(args, own, sum_of_one(args, own));
    }
}
