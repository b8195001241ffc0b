// A tile of "$name" in local memory, as the tensor cores read it. Its rows run the way its memory does: along the
// depth, or along the lines, which are the rows of the left operand or the columns of the right one.

#define ${name}_ALONG_DEPTH $along_depth
#define ${name}_ROWS $rows
#define ${name}_BYTES ($rows * $panels * 128)
#define ${name}_PIECE ((int)(16 / sizeof(${name}_t)))

// The kernel says where the piece at a row and column of the sheet lies, and how many of its elements exist.
INLINE int find_$name(const args_t args, const point_t corner, const int row, const int column, point_t *at);

// A work item copies one 16-byte piece of each panel, in every (GROUP_SIZE / 8)th row.
#define ${name}_TURNS CEIL_DIV($rows, GROUP_SIZE / 8)
INLINE int ${name}_row_of_turn(const int turn) { return member() / 8 + turn * (GROUP_SIZE / 8); }
INLINE int ${name}_column_of_panel(const int panel) { return (member() % 8 + 8 * panel) * ${name}_PIECE; }
INLINE bool ${name}_has_turn(const int turn) {
    return (turn + 1) * (GROUP_SIZE / 8) <= $rows || ${name}_row_of_turn(turn) < $rows;
}

#if $is_copied
// The elements after the first `count` become zeros, and are not read.
INLINE void copy_${name}_piece(const args_t args, const shared_t sheet, const int turn, const int panel,
                               global const ${name}_t *first, const int count) {
    global const uchar *from = (global const uchar *)first;
    const int bytes = count * sizeof(${name}_t);
    const shared_t own = sheet + piece_offset($rows, member() / 8, member() % 8);
    const shared_t to = own + piece_offset($rows, turn * (GROUP_SIZE / 8), 8 * panel);
#if $has_zero_point
    if (count == 0) {
        const uint word = (uchar)args.zero_points_src[0] * 0x01010101u, words[] = {word, word, word, word};
        store_piece(to, words);
        return;
    }
#endif
    if (IS_ALIGNED) copy_piece(to, from, bytes, $is_read_again);
    else NO_UNROLL for (int byte = 0; byte < 16; byte++) store_byte(to + byte, byte < bytes ? from[byte] : 0);
}

INLINE void copy_${name}_sheet(const args_t args, const point_t corner, const shared_t sheet) {
    UNROLL for (int turn = 0; turn < ${name}_TURNS; turn++) {
        if (!${name}_has_turn(turn)) break;
        UNROLL for (int panel = 0; panel < $panels; panel++) {
            point_t at;
            const int count = find_$name(args, corner, ${name}_row_of_turn(turn), ${name}_column_of_panel(panel), &at);
            copy_${name}_piece(args, sheet, turn, panel, args.$name + ${name}_offset(args, at), count);
        }
    }
}
#endif

// The piece that starts at a line, in a slice of the depth.
INLINE uint ${name}_place(const uint line, const uint slice, const uint depth) {
    const uint k = slice * (SLICE_BYTES / sizeof(${name}_t)) + depth;
    return $along_depth ? piece_offset($rows, line, k / ${name}_PIECE) : piece_offset($rows, k, line / ${name}_PIECE);
}

// For mma.sync: a slice of 16 lines, as the first and second eight lines of its first half, then of its second.
INLINE void load_${name}_slice(uint x[4], const shared_t sheet, const int top, const int slice) {
    const uint matrix = member() % 32 / 8, row = member() % 8;
    const uint line = top + matrix % 2 * 8, depth = matrix / 2 * ${name}_PIECE;
    const uint place = $along_depth ? ${name}_place(line + row, slice, depth) : ${name}_place(line, slice, depth + row);
    load_matrices(x, sheet + place, !$along_depth);
}

// For wgmma, in units of 16 bytes: the start, the distance between panels, that between eights of rows; the swizzle.
INLINE ulong describe_${name}_slice(const shared_t sheet, const int top, const int slice) {
    const uint start = sheet / 16 + ${name}_place(top, 0, 0) / 16 + ${name}_place(0, slice, 0) / 16;
    return upsample(1024u / 16 | 1u << 30, start + ($rows * 128 / 16 << 16));
}
