kernel void eltwise(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    const floatv x = load_src(args, at);
    finish(args, at, FUNCTION_OF_X);
}
