// A reorder that keeps every bit, so it serves types that have no arithmetic here.

kernel void copy(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (locate(args, work_item(), &at)) put_dst(args, at, fetch_src(args, at));
}
