// A reorder that changes the type, or has post-ops.

kernel void convert(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (locate(args, work_item(), &at)) finish(args, at, load_src(args, at));
}
