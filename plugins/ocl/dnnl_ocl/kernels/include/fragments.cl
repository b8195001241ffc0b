// Operands of mma.sync that go from memory straight into registers.

INLINE void split(const uint4 piece, uint words[4]) {
    words[0] = piece.x, words[1] = piece.y, words[2] = piece.z, words[3] = piece.w;
}

// Eight 16-bit elements, or zeros.
INLINE void fetch_pairs(global const ushort *first, const bool exists, uint pairs[4]) {
    split(IS_ALIGNED ? piece_or_zeros(first, exists, false) : exists ? as_uint4(vload8(0, first)) : (uint4)0, pairs);
}
