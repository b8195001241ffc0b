// Convolution with one input channel per group. There is nothing to tile, so vectors run across the groups.

kernel void depthwise(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    const index_t group = quotient(at.i[1], MULTIPLIER), channel = modulo(at.i[1], MULTIPLIER);

    floatv sum = 0.0f;
    tap_t tap;
    FOR_EACH_TAP(tap) {
        point_t input = under_tap(at, tap);
        input.i[1] = group;
        const point_t weight = {{group, channel, 0, tap.d, tap.h, tap.w}, at.lanes};
        if (is_input(input)) sum += load_src(args, input) * load_weights(args, weight);
    }
    finish(args, at, sum);
}
