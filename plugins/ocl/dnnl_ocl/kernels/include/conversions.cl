// Between storage types and float, once for scalars and once for vectors. None of it needs an extension.

INLINE float$N from_f32$N(float$N x) { return x; }
INLINE float$N from_f16$N(ushort$N x) { return vload_half$N(0, (const half *)&x); }
INLINE float$N from_bf16$N(ushort$N x) { return as_float$N(convert_uint$N(x) << 16); }
INLINE float$N from_s32$N(int$N x) { return convert_float$N(x); }
INLINE float$N from_s8$N(char$N x) { return convert_float$N(x); }
INLINE float$N from_u8$N(uchar$N x) { return convert_float$N(x); }
INLINE float$N from_boolean$N(uchar$N x) { return convert_float$N(min(x, (uchar$N)1)); }

INLINE float$N to_f32$N(float$N x) { return x; }

INLINE ushort$N to_f16$N(float$N x) {
    ushort$N bits;
    vstore_half${N}_rte(x, 0, (half *)&bits);
    return bits;
}

INLINE ushort$N to_bf16$N(float$N x) {
    const uint$N bits = as_uint$N(x);
    const uint$N nearest_even = bits + 0x7fffu + (bits >> 16 & 1u);
    // Rounding could turn a NaN into infinity, so a NaN is made quiet and truncated.
    return convert_ushort$N((x != x ? bits | 0x400000u : nearest_even) >> 16);
}

// Integers saturate, and take NaN as 0.
INLINE float$N whole$N(float$N x, float low, float high) { return x != x ? (float$N)0 : clamp(rint(x), low, high); }
INLINE char$N to_s8$N(float$N x) { return convert_char$N(whole$N(x, -128.0f, 127.0f)); }
INLINE uchar$N to_u8$N(float$N x) { return convert_uchar$N(whole$N(x, 0.0f, 255.0f)); }
INLINE uchar$N to_boolean$N(float$N x) { return convert_uchar$N(x != 0.0f ? (float$N)1 : (float$N)0); }

INLINE int$N to_s32$N(float$N x) {
    return x >= 0x1p31f ? (int$N)INT_MAX : convert_int$N(whole$N(x, -0x1p31f, 0x1.fffffep30f));
}
