kernel void binary(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (locate(args, work_item(), &at)) finish(args, at, combine(load_src0(args, at), load_src1(args, at)));
}
