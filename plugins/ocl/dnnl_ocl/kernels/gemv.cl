// Matmul of a few rows by weights that are contiguous along K, where reading the weights is all the cost. A team takes
// ROWS rows and LANES columns. Its work items read 16 bytes of each column at a time, and widen them in registers.

#define FOR_EACH_SUM(row, j) UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int j = 0; j < LANES; j++)

typedef union {
    uint4 vector;
    uint word[4];
} piece_t;

// The nth element of a word, minus its zero point. An integer is converted by placing its bits in the mantissa of a
// power of two and subtracting that power, since conversion instructions run at an eighth of the rate of arithmetic.
INLINE float element(const uint word, const int n, const float zero_point) {
#if IS_FLOAT
    return FROM_BITS(word >> n * BITS);
#else
    const uint place = n * BITS % 16, power = 150u - place << 23, offset = IS_SIGNED << BITS - 1;
    const uint bits = (n * BITS < 16 ? word : word >> 16) & ((1u << BITS) - 1) << place;
    // The AND and XOR fuse only if just one has a constant operand. Adding a group id that is always 0 hides one.
    const uint setting = (power | offset << place) + (uint)get_group_id(1);
    const float raised = as_float(bits ^ setting), by = as_float(power) + offset;
    return HAS_WHOLE_ZERO_POINTS ? raised - (by + zero_point) : raised - by - zero_point;
#endif
}

INLINE void add_piece(const args_t args, const point_t rows[ROWS], const index_t left, const index_t k,
                      lanes_t sums[ROWS]) {
    piece_t pieces[LANES];
    float scales[LANES], zero_points[LANES], parts[ROWS][LANES];
    UNROLL for (int j = 0; j < LANES; j++) {
        const index_t column = N % LANES ? min(left + j, (index_t)(N - 1)) : left + j;
        pieces[j].vector = load_piece(args, bytes_at(args, column, k));
        scales[j] = widen_scale(fetch_scale(args, column, k));
        zero_points[j] = widen_zero_point(fetch_zero_point(args, column, k));
    }
    FOR_EACH_SUM(row, j) parts[row][j] = 0.0f;
    UNROLL for (int first = 0; first < PER_PIECE; first += LANES) UNROLL for (int row = 0; row < ROWS; row++) {
        const lanes_t x = {widen_src(src_run(args, src_term(args, rows[row], 0, 0, k + first)))};
        UNROLL for (int j = 0; j < LANES; j++) UNROLL for (int n = first; n < first + LANES; n++)
            parts[row][j] += x.lane[n - first] * element(pieces[j].word[n / PER_WORD], n % PER_WORD, zero_points[j]);
    }
    FOR_EACH_SUM(row, j) sums[row].lane[j] += parts[row][j] * scales[j];
}

kernel WHOLE_GROUP void gemv(PARAMETERS) {
    const args_t args = ARGUMENTS;
    LOCAL_ARRAY(floatv, totals, ROWS * GROUP_SIZE, 0);
    const int member = (uint)get_local_id(0) % TEAM;
    local floatv *const own = totals + get_local_id(0);
    point_t tile, rows[ROWS];
    // A team without a tile must still reach the barriers.
    const bool exists = locate(args, quotient(work_item(), TEAM), &tile);
    const index_t top = tile.i[1], left = tile.i[2];

    lanes_t sums[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) {
        rows[row] = src_row(args, 0, min(top + row, (index_t)(M - 1)));
        sums[row].vector = 0.0f;
    }
    NO_UNROLL for (index_t k = exists ? member * PER_PIECE : K; k < K; k += TEAM * PER_PIECE)
        add_piece(args, rows, left, k, sums);

    UNROLL for (int row = 0; row < ROWS; row++) own[row * GROUP_SIZE] = sums[row].vector;
    for (int distance = TEAM / 2; distance > 0; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < distance)
            UNROLL for (int row = 0; row < ROWS; row++) own[row * GROUP_SIZE] += own[row * GROUP_SIZE + distance];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int row = member; exists && row < ROWS && top + row < M; row += TEAM) {
        point_t at = dst_point(args, 0, top + row, left);
        at.lanes = lanes_before(left, N);
        finish(args, at, own[row * GROUP_SIZE - member]);
    }
}
