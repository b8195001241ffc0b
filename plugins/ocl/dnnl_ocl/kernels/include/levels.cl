// Converts 8-bit or 4-bit integers ("levels") to pairs of f16, exactly. A level is placed in the mantissa of a power of
// two at which its lowest bit counts 1: 1024, or 64 for the upper half of a byte. That power and the zero point are
// then subtracted.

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

// The same in the order that takes the fewest instructions: levels 0 and 4 of a word, then 1 and 5, and so on.
INLINE uint4 in_any_order(const uint2 levels, const uint taken_off) {
#if BITS == 4
    const uint lower = pick_bytes(taken_off, 0, 0x1010), upper = pick_bytes(taken_off, 0, 0x3232);
#define LOWER(word) subtract_pairs(mask_and_flip(word, 0x000f000f, 0x64006400 | SIGN_BIT * 0x10001), lower)
#define UPPER(word) subtract_pairs(mask_and_flip(word, 0x00f000f0, 0x54005400 | SIGN_BIT * 0x100010), upper)
    return (uint4)(LOWER(levels.x), UPPER(levels.x), LOWER(levels.x >> 8), UPPER(levels.x >> 8));
#else
    return as_pairs(levels, taken_off);
#endif
}

// Eight f16 in that order.
INLINE uint4 in_order_of_levels(const uint4 x) {
    if (BITS == 8) return x;
    return (uint4)(pick_bytes(x.x, x.z, 0x5410), pick_bytes(x.x, x.z, 0x7632), pick_bytes(x.y, x.w, 0x5410),
                   pick_bytes(x.y, x.w, 0x7632));
}
