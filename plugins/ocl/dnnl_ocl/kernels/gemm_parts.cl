// Adds the partial sums of a product that was split along K. The order is fixed, so every run gives the same bits.

#define AT_ONCE (32 / LANES)

// Loads past `count` repeat the last part, since conditional loads would run one after another.
INLINE termv add_parts(const args_t args, point_t part, const int first, const int count, termv sum) {
    termv loaded[AT_ONCE];
    UNROLL for (int n = 0; n < AT_ONCE; n++) {
        part.i[3] = first + min(n, count - 1);
        loaded[n] = parts_run(args, part);
    }
    UNROLL for (int n = 0; n < AT_ONCE; n++) if (n < count) sum += loaded[n];
    return sum;
}

kernel void gemm_parts(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t part, at;
    if (!locate(args, work_item(), &part) || !locate_result(args, part, 0, 0, &at)) return;
    const int rest = modulo(PART_COUNT, AT_ONCE);
    termv sum = 0;
    NO_UNROLL for (int first = 0; first < PART_COUNT - rest; first += AT_ONCE)
        sum = add_parts(args, part, first, AT_ONCE, sum);
    if (rest) sum = add_parts(args, part, PART_COUNT - rest, rest, sum);
    DELIVER(args, at, CONCLUDE(args, at, sum));
}
