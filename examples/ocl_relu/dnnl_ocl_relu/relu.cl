// The plugin writes the rest: addresses in any layout, conversions, tails and post-ops.
kernel void relu(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    const floatv x = load_src(args, at);
    finish(args, at, x < 0.0f ? (floatv)(0.0f) : x);  // Unlike fmax, this lets NaN through.
}
