// Tests that the driver accepts the tensor cores' PTX with BYTES of local memory, by multiplying a tile at the far end
// of that memory by its own transpose.

INLINE int find_src(const args_t args, const point_t corner, const int row, const int column, point_t *at) {
    *at = corner;
    at->i[0] = row, at->i[1] = column;
    return src_PIECE;
}

kernel WHOLE_GROUP void probe(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(memory, BYTES);
    const shared_t sheet = memory + BYTES - src_BYTES;
    copy_src_sheet(args, origin(), sheet);
    commit_copies();
    AWAIT_COPIES(0);

    float sums[STRIPS][16] = {{0}};
    PIN_SUMS(sums);
    multiply(sums, sheet, sheet, true);
    AWAIT_PRODUCTS(0);
    PIN_SUMS(sums);
    FOR_EACH_ROW(strip, lower) {
        const point_t at = {{own_row(strip, lower), member() % 4 * LANES}, LANES};
        put_dst(args, at, own_vector(sums[strip], lower, false));
    }
}
