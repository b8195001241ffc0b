// Batch normalization, once the statistics are known.

kernel void normalize_channels(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;

    floatv x = (load_src(args, at) - load_mean(args, at)) * rsqrt(load_variance(args, at) + EPSILON);
#ifdef load_scale
    x *= load_scale(args, at);
#endif
#ifdef load_shift
    x += load_shift(args, at);
#endif
#ifdef load_addend
    x += load_addend(args, at);
#endif
    finish(args, at, FUSES_RELU ? at_least(x, 0.0f) : x);
}
