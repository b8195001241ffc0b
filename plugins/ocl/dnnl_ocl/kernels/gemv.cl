// A few rows times weights that run along the depth, where reading the weights is all the cost. A work-group takes
// LANES columns. Its work items take 16 bytes of each at a time, and widen them in registers.

#define PER_WORD (32 / BITS)
#define PER_PIECE (4 * PER_WORD)
#define FOR_EACH_SUM(row, j) UNROLL for (int row = 0; row < M; row++) UNROLL for (int j = 0; j < LANES; j++)

typedef union {
    uint4 vector;
    uint word[4];
} piece_t;

// The nth element of a word, less its zero point. An integer becomes a float by being set into the mantissa of a power
// of two at which its lowest bit counts 1, since a conversion proper runs at an eighth of the rate of arithmetic.
INLINE float element(const uint word, const int n, const float zero_point) {
#if IS_FLOAT
    return FROM_BITS(word >> n * BITS);
#else
    const uint place = n * BITS % 16, power = 150u - place << 23, offset = IS_SIGNED << BITS - 1;
    const uint bits = (n * BITS < 16 ? word : word >> 16) & ((1u << BITS) - 1) << place;
    // Masking and setting are one instruction only if just one of them is by a constant; the group id here is 0.
    const uint setting = (power | offset << place) + (uint)get_group_id(1);
    const float raised = as_float(bits ^ setting), by = as_float(power) + offset;
    return HAS_WHOLE_ZERO_POINTS ? raised - (by + zero_point) : raised - by - zero_point;
#endif
}

INLINE uint4 load_piece(const args_t args, global const uchar *bytes) {
    if (IS_ALIGNED) return *(global const uint4 *)bytes;
#if BITS == 4
    if (args.weights_start_is_odd) return as_uint4(vload16(0, bytes) >> (uchar)4 | vload16(0, bytes + 1) << (uchar)4);
#endif
    return as_uint4(vload16(0, bytes));
}

// Where the scale or the zero point of a piece is.
INLINE point_t parameter_point(const index_t column, const index_t k, const index_t depth, const index_t width) {
    const point_t at = {{quotient(k, depth), quotient(column, width)}, LANES};
    return at;
}

INLINE void add_piece(const args_t args, const index_t left, const index_t k, lanes_t sums[M]) {
    piece_t pieces[LANES];
    float scales[LANES], zero_points[LANES], parts[M][LANES];
    UNROLL for (int j = 0; j < LANES; j++) {
        const index_t column = N % LANES ? min(left + j, (index_t)(N - 1)) : left + j;
        const point_t at = {{column, quotient(k, PER_PIECE) * 16}, LANES};
        pieces[j].vector = load_piece(args, args.weights + weights_offset(args, at));
        scales[j] = SCALE(column, k), zero_points[j] = ZERO_POINT(column, k);
    }
    FOR_EACH_SUM(row, j) parts[row][j] = 0.0f;
    UNROLL for (int first = 0; first < PER_PIECE; first += LANES) UNROLL for (int row = 0; row < M; row++) {
        const lanes_t x = {widen_src(src_run(args, src_point(args, 0, row, 0, k + first)))};
        UNROLL for (int j = 0; j < LANES; j++) UNROLL for (int n = first; n < first + LANES; n++)
            parts[row][j] += x.lane[n - first] * element(pieces[j].word[n / PER_WORD], n % PER_WORD, zero_points[j]);
    }
    FOR_EACH_SUM(row, j) sums[row].lane[j] += parts[row][j] * scales[j];
}

kernel WHOLE_GROUP void gemv(PARAMETERS) {
    const args_t args = ARGUMENTS;
    local floatv totals[M][GROUP_SIZE];
    const int item = get_local_id(0);
    const index_t left = (index_t)get_group_id(0) * LANES;

    lanes_t sums[M];
    UNROLL for (int row = 0; row < M; row++) sums[row].vector = 0.0f;
    NO_UNROLL for (index_t k = item * PER_PIECE; k < K; k += GROUP_SIZE * PER_PIECE) add_piece(args, left, k, sums);

    UNROLL for (int row = 0; row < M; row++) totals[row][item] = sums[row].vector;
    for (int distance = GROUP_SIZE / 2; distance > 0; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < distance) UNROLL for (int row = 0; row < M; row++) totals[row][item] += totals[row][item + distance];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int row = item; row < M; row += GROUP_SIZE) {
        point_t at = dst_point(args, 0, row, left);
        at.lanes = lanes_before(left, N);
        finish(args, at, totals[row][0]);
    }
}
