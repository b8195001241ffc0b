// The zero point of src times the sum of a column's weights. A warp takes a column, a vector of terms per work item.

#define PIECES CEIL_DIV(K, LANES)

kernel WHOLE_GROUP void compensation(PARAMETERS) {
    const args_t args = ARGUMENTS;
    point_t column;
    const bool exists = locate(args, work_item() / 32, &column);
    int sum = 0;
    _Pragma("unroll 4") for (index_t piece = work_item() % 32; exists && piece < TAPS * PIECES; piece += 32) {
        const index_t k = modulo(piece, PIECES) * LANES;
        point_t at = weights_point(args, column.i[0], column.i[2], quotient(piece, PIECES), k);
        at.lanes = lanes_before(k, K);
        const weights_lanes_t terms = {fetch_weights(args, at)};
        UNROLL for (int lane = 0; lane < LANES; lane++) sum += lane < at.lanes ? terms.lane[lane] : 0;
    }
    UNROLL for (int distance = 1; distance < 32; distance *= 2) sum += exchange(sum, distance);
    if (exists && work_item() % 32 == 0) args.dst[column.i[0] * N + column.i[2]] = sum * args.zero_points_src[0];
}
