// sums (+)= left x right with mma.sync. `left` is a sheet, or else slices that are in registers already.

INLINE void ${name}_slices(term_t sums[STRIPS][$columns / 2], $left_parameter, const shared_t right, const bool adds,
                           const int first, const int end) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++)
        UNROLL for (int i = 0; i < $columns / 2 * !adds; i++) sums[strip][i] = 0;
    UNROLL for (int slice = first; slice < end; slice++) {
        uint a[STRIPS][4], b[4];
        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
#if $is_in_registers
            UNROLL for (int i = 0; i < 4; i++) a[strip][i] = left[strip][4 * slice + i];
#else
            load_${left}_slice(a[strip], left, strip_top(strip), slice);
#endif
        }
        UNROLL for (int column = 0; column < $columns; column += 16) {
            load_${right}_slice(b, right, warp_across() * $columns + column, slice);
            UNROLL for (int strip = 0; strip < STRIPS; strip++) {
                ${name}_instruction(&sums[strip][column / 2], a[strip], b[0], b[2]);
                ${name}_instruction(&sums[strip][column / 2 + 4], a[strip], b[1], b[3]);
            }
        }
    }
}

#define $name(sums, left, right, adds) ${name}_slices(sums, left, right, adds, 0, $slices)
