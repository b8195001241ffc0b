// The epilogue applies the bias and the post-ops in registers, and then rounds once to the type of dst.

INLINE void finish(const args_t args, const point_t at, const floatv x) {
    store_dst(args, at, apply_post_ops(args, at, x));
}
