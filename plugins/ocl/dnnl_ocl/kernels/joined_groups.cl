// Writes the weights of JOINED groups as the diagonal blocks of one larger group.

kernel void joined_groups(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    const index_t block = at.i[1] / OUTPUTS;
    src_lanes_t x;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        point_t own = at;
        own.i[0] = at.i[0] * JOINED + block, own.i[1] = at.i[1] % OUTPUTS, own.i[2] = at.i[2] + lane - block * INPUTS;
        x.lane[lane] = is_within(own.i[2], INPUTS) ? src_element(args, own) : 0;
    }
    put_dst(args, at, x.vector);
}
