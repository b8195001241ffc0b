// Starts sums (+)= left x right with wgmma, in which four warps take their strips together. `left` is a sheet, or else
// slices that are in registers already. Nothing may touch the operands or the sums before AWAIT_PRODUCTS.

INLINE void ${name}_slices(term_t sums[STRIPS][$columns / 2], $left_parameter, const shared_t right, const bool adds,
                           const int first, const int end) {
    begin_products();
    UNROLL for (int slice = first; slice < end; slice++) {
        const ulong b = describe_${right}_slice(right, warp_across() * $columns, slice);
        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
#if $is_in_registers
            ${name}_instruction(sums[strip], &left[strip][4 * slice], b, adds | (slice > 0));
#else
            const ulong a = describe_${left}_slice(left, (strip * WARPS_DOWN + warp_down() / 4 * 4) * 16, slice);
            ${name}_instruction(sums[strip], a, b, adds | (slice > 0));
#endif
        }
    }
    commit_products();
}

#define $name(sums, left, right, adds) ${name}_slices(sums, left, right, adds, 0, $slices)
