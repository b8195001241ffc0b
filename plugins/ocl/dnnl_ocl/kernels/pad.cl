// Copies src into blocks of one vector each. Whole vectors are written, so that no cache line is left half filled.

kernel void pad(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    src_lanes_t x = {fetch_src(args, at)};
    UNROLL for (int lane = 0; lane < LANES; lane++) x.lane[lane] = lane < at.lanes ? x.lane[lane] : 0;
    at.lanes = LANES;
    put_dst(args, at, x.vector);
}
