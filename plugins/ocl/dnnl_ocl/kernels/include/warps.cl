// How the sums of a tile are spread over a work-group, the same for mma.sync and wgmma.
//
// A warp of 32 has STRIPS strips of 16 rows. Of each block of 8 columns in a strip, lane 4r + q holds four sums:
// columns 2q and 2q + 1 of row r, then of row r + 8.

#define SLICE_BYTES 32  // The depth of one instruction.
#define STRIPS (TILE_M / 16 / WARPS_DOWN)
#define FOR_EACH_ROW(strip, lower)                                                                                     \
    UNROLL for (int strip = 0; strip < STRIPS; strip++) UNROLL for (int lower = 0; lower < 2; lower++)

#if SUMS_INTEGERS
#define PIN_SUM PIN_WORD
#define AS_TERM as_int
#else
#define PIN_SUM PIN_FLOAT
#define AS_TERM as_float
#endif

#define PIN_SUMS(sums)                                                                                                 \
    UNROLL for (int strip = 0; strip < STRIPS; strip++)                                                                \
        UNROLL for (int i = 0; i < sizeof(sums[0]) / 4; i++) PIN_SUM(sums[strip][i])

INLINE uint member(void) { return (uint)get_local_id(0) % GROUP_SIZE; }
INLINE uint warp_down(void) { return member() / 32 % WARPS_DOWN; }
INLINE uint warp_across(void) { return member() / 32 / WARPS_DOWN % WARPS_ACROSS; }
INLINE int strip_top(const int strip) { return (strip * WARPS_DOWN + warp_down()) * 16; }
INLINE int own_row(const int strip, const int lower) { return strip_top(strip) + 8 * lower + member() % 32 / 4; }

// A sheet consists of panels of 128-byte rows. Each row's pieces are swizzled, so eight rows have no bank conflicts.
INLINE uint piece_offset(const uint rows, const uint row, const uint piece) {
    return (piece / 8 * rows + row) * 128 + (piece ^ row) % 8 * 16;
}

// Swaps the q and the block in a column's number. With operands permuted this way, each lane gets eight adjacent
// columns.
INLINE uint dealt(const uint column) { return column & ~30u | (column & 6) << 2 | column >> 2 & 6; }

INLINE void trade(term_t *first, term_t *second, const int distance) {
    const bool is_second = member() & distance;
    const term_t received = AS_TERM(exchange(as_uint(is_second ? *first : *second), distance));
    *first = is_second ? received : *first;
    *second = is_second ? *second : received;
}

// Columns 8q to 8q + 7 of the four blocks at `sums`. Unless the columns were dealt out, lanes trade sums to have them.
INLINE termv own_vector(const term_t *sums, const int lower, const bool were_dealt) {
    terms_t x;
    UNROLL for (int i = 0; i < 8; i++) x.lane[i] = sums[i / 2 * 4 + 2 * lower + i % 2];
    UNROLL for (int distance = 1; distance <= 2 * !were_dealt; distance++)
        UNROLL for (int i = 0; i < 8; i++)
            if (!(i / 2 & distance)) trade(&x.lane[i], &x.lane[i + 2 * distance], distance);
    return x.vector;
}

#define IN_EACH_LANE(name, function)                                                                                   \
    INLINE floatv name(const floatv x) {                                                                               \
        lanes_t y = {x};                                                                                               \
        UNROLL for (int lane = 0; lane < LANES; lane++) y.lane[lane] = function(y.lane[lane]);                         \
        return y.vector;                                                                                               \
    }
IN_EACH_LANE(quick_exp2, power_of_two)
IN_EACH_LANE(quick_inverse, reciprocal)
