// Reads float, 8-bit or 4-bit weights that are contiguous along K, so that each column is a line of bytes.

#define PER_WORD (32 / BITS)
#define PER_PIECE (4 * PER_WORD)

INLINE global const uchar *bytes_at(const args_t args, const index_t column, const index_t k) {
    const point_t at = {{column, BITS == 4 ? quotient(k, 2) : k * (BITS / 8)}, LANES};
    return args.lines + lines_offset(args, at);
}

// Where the weights are misaligned, 4-bit ones may also start in the middle of a byte.
INLINE uint4 load_piece(const args_t args, global const uchar *bytes) {
    if (IS_ALIGNED) return *(global const uint4 *)bytes;
#if BITS == 4
    if (args.lines_start_is_odd) return as_uint4(vload16(0, bytes) >> (uchar)4 | vload16(0, bytes + 1) << (uchar)4);
#endif
    return as_uint4(vload16(0, bytes));
}

INLINE point_t group_at(const index_t column, const index_t k, const index_t depth, const index_t width) {
    const point_t at = {{quotient(k, depth), quotient(column, width)}, LANES};
    return at;
}

// Fetching and widening are separate, so that a kernel can start a load long before it needs the value.
#ifdef SCALES_GROUP
typedef scales_t scale_t;
#define fetch_scale(args, column, k) scales_element(args, group_at(column, k, SCALES_GROUP))
#define widen_scale widen_scales_element
#else
typedef float scale_t;
#define fetch_scale(args, column, k) 1.0f
#define widen_scale(x) (x)
#endif

#ifdef ZERO_POINTS_GROUP
typedef zero_points_t zero_point_t;
#define fetch_zero_point(args, column, k) zero_points_element(args, group_at(column, k, ZERO_POINTS_GROUP))
#define widen_zero_point widen_zero_points_element
#else
typedef int zero_point_t;
#define fetch_zero_point(args, column, k) 0
#define widen_zero_point(x) 0.0f
#endif
