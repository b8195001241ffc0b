// Ends a product whose depth was shared out. The parts are added in one order, so every run gives the same bits.

kernel void gemm_parts(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t part, at;
    if (!locate(args, work_item(), &part) || !locate_result(args, part, 0, 0, &at)) return;
    termv sum = 0;
    _Pragma("unroll 8") for (int number = 0; number < PART_COUNT; number++, part.i[3]++) sum += parts_run(args, part);
    DELIVER(args, at, CONCLUDE(args, at, sum));
}
