// For each output along the width, the inputs under a row of taps, side by side as channels.

kernel void joined_taps(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    src_lanes_t x;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        point_t input = at;
        input.i[1] = (at.i[1] + lane) % CHANNELS, input.i[4] = INPUT_OF(at.i[4], at.i[1] + lane);
        x.lane[lane] = (lane < at.lanes) & is_within(input.i[4], ROW_INPUT) ? src_element(args, input) : PADDING;
    }
    at.lanes = LANES;
    put_dst(args, at, x.vector);
}
