// Eight 16-bit elements, or zeros, as mma.sync takes them from registers.

INLINE uint4 fetch_pairs(global const ushort *first, const bool exists) {
    return IS_ALIGNED ? piece_or_zeros(first, exists, false) : exists ? as_uint4(vload8(0, first)) : (uint4)0;
}
