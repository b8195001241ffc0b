// Levels of 8 or 4 bits as pairs of f16, exactly. A level is set into the mantissa of a power of two at which its lowest
// bit counts 1: that of 1024, or of 64 for the upper half of a byte. That power and the zero point are then taken off.

#define SIGN_BIT (IS_SIGNED << BITS - 1)

INLINE uint pair_to_take_off(const int zero_point) {
    return pair_of_f16(1024 + SIGN_BIT + zero_point, (BITS == 4 ? 64 : 1024) + SIGN_BIT + zero_point);
}

// Levels 2n and 2n + 1 of a word.
INLINE uint pair_of_levels(const uint word, const int n, const uint taken_off) {
#if BITS == 4
    const uint raised = mask_and_flip(pick_bytes(word, 0, 0x1111 * n), 0x00f0000f, 0x54006400 | SIGN_BIT * 0x100001);
#else
    const uint raised = pick_bytes(word ^ SIGN_BIT * 0x01010101u, 0x64, 0x4140 + 0x202 * n);
#endif
    return subtract_pairs(raised, taken_off);
}

// Eight levels. Those of 4 bits are all in the first word.
INLINE uint4 as_pairs(const uint2 levels, const uint taken_off) {
#define PAIR(n) pair_of_levels(2 * n < PER_WORD ? levels.x : levels.y, n % (PER_WORD / 2), taken_off)
    return (uint4)(PAIR(0), PAIR(1), PAIR(2), PAIR(3));
}
