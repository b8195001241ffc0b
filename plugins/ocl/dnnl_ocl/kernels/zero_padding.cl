// Zeroes the padding of dst along one axis, which starts at START. Other kernels then write only real elements.

kernel void zero_padding(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    at.i[AXIS] += START;
    put_dst(args, at, 0);
}
