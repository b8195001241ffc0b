// The gradients of attention on tensor cores. A work-group keeps TILE_M tokens of its own, and takes those of the other
// side TILE_N at a time. One launch owns queries and gives their gradient. A second, BY_KEYS, owns keys and gives the
// other two. So each tile of shares is formed twice, but no two work-groups add to the same element.
//
// The "first" tensors are query and key, whose product is the scores. The "second" ones are diff_dst and value, whose
// product is the gradient of the shares.

#define NOTE_BYTES (BY_KEYS ? CEIL_DIV(8 * TILE_N, 1024) * 1024 : 0)
#define STAGE_BYTES (other_first_BYTES + other_second_BYTES + NOTE_BYTES)
#define AHEAD (STAGES - 1)

#if BY_KEYS
#define OWN_TOKENS KEYS
#define OTHER_TOKENS QUERIES
FIND(own_first, KEYS, KEYS_FACTOR, TILE_M, DEPTH)
FIND(own_second, KEYS, KEYS_FACTOR, TILE_M, WIDTH)
FIND(other_first, QUERIES, QUERIES_FACTOR, TILE_N, DEPTH)
FIND(other_second, QUERIES, QUERIES_FACTOR, TILE_N, WIDTH)
#else
#define OWN_TOKENS QUERIES
#define OTHER_TOKENS KEYS
FIND(own_first, QUERIES, QUERIES_FACTOR, TILE_M, DEPTH)
FIND(own_second, QUERIES, QUERIES_FACTOR, TILE_M, WIDTH)
FIND(other_first, KEYS, KEYS_FACTOR, TILE_N, DEPTH)
FIND(other_second, KEYS, KEYS_FACTOR, TILE_N, WIDTH)
#endif

// What a query's scores need: the logarithm of their total, and the mean of the shares' gradients. The first launch
// stores these notes for the second.
typedef struct {
    float log_total, mean;
} note_t;

// The tokens of the other side that a token meets run from `first_met` to `end_of_met`.
INLINE index_t first_met(const args_t args, const index_t token) {
    if (!BY_KEYS) return window_start(args, token);
    return IS_CAUSAL ? clamp((index_t)(token - LEAD), (index_t)0, (index_t)QUERIES) : 0;
}

INLINE index_t end_of_met(const args_t args, const index_t token) {
    if (!BY_KEYS) return horizon(args, token);
    return WINDOW ? max(min((index_t)(token - LEAD), (index_t)(QUERIES - WINDOW)) + WINDOW, (index_t)0) : QUERIES;
}

// Keys meet the same `stretches` of queries in each head that they serve.
typedef struct {
    point_t tile;
    index_t start, stretches, turns;
} walk_t;

INLINE point_t corner_of(const walk_t walk, index_t turn) {
    point_t corner = walk.tile;
    const index_t stretch = BY_KEYS && HEADS_PER_KEY > 1 ? take(&turn, walk.stretches) : turn;
    const index_t head = corner.i[1];
    corner.i[1] = !BY_KEYS ? quotient(head, HEADS_PER_KEY) : HEADS_PER_KEY > 1 ? head * HEADS_PER_KEY + turn : head;
    corner.i[2] = walk.start + stretch * TILE_N;
    return corner;
}

INLINE void copy_turn(const args_t args, const walk_t walk, const index_t turn, const shared_t ring) {
    const shared_t stage = ring + modulo(turn, STAGES) * STAGE_BYTES;
    if (turn < walk.turns) {
        point_t at = corner_of(walk, turn);
        copy_other_first_sheet(args, at, stage);
        copy_other_second_sheet(args, at, stage + other_first_BYTES);
        if (BY_KEYS && member() < TILE_N / 2) {
            at.i[2] += 2 * member();
            const int count = clamp((index_t)(QUERIES - at.i[2]), (index_t)0, (index_t)2);
            const shared_t to = stage + STAGE_BYTES - NOTE_BYTES + 16 * member();
            copy_piece(to, args.notes + notes_offset(args, at), 8 * count, true);
        }
    }
    commit_copies();
}

#if !BY_KEYS
// A query that saw no key has no shares.
INLINE note_t note_of(const args_t args, point_t at) {
    const bool exists = at.i[2] < QUERIES;
    at.i[2] = min(at.i[2], (index_t)(QUERIES - 1));
    point_t part = at;
    lanes_t products = {0.0f};
    UNROLL for (int j = 0; j < CEIL_DIV(WIDTH, 32); j++) {
        part.i[3] = 32 * j + member() % 4 * LANES;
        part.lanes = lanes_before(part.i[3], WIDTH);
        if (part.i[3] >= WIDTH) continue;
        const lanes_t terms = {load_own_second(args, part) * load_dst(args, part)};
        UNROLL for (int lane = 0; lane < LANES; lane++) if (lane < part.lanes) products.lane[lane] += terms.lane[lane];
    }
    note_t note = {statistics_element(args, at), 0.0f};
    UNROLL for (int lane = 0; lane < LANES; lane++) note.mean += products.lane[lane];
    note.mean = across_row(note.mean, true);
    if (note.log_total == -INFINITY) note.log_total = INFINITY;
    if (exists && member() % 4 == 0) vstore2((float2)(note.log_total, note.mean), 0, args.notes + notes_offset(args, at));
    return note;
}
#endif

// The note of the query that sum i of a strip belongs to.
INLINE note_t note_at(const note_t own[2], const shared_t stage, const int i) {
    if (!BY_KEYS) return own[i / 2 % 2];
    const float4 pair = load_floats(stage + STAGE_BYTES - NOTE_BYTES + i / 4 * 64 + member() % 4 * 16);
    const note_t note = {i % 2 ? pair.z : pair.x, i % 2 ? pair.w : pair.y};
    return note;
}

INLINE void share_out(const args_t args, const point_t tile, const point_t corner, float scores[STRIPS][TILE_N / 2],
                      note_t notes[STRIPS][2], const shared_t stage) {
    const index_t first = corner.i[2] + member() % 4 * 2;
    FOR_EACH_ROW(strip, lower) FOR_EACH_SCORE(lower, i, TILE_N) {
        const index_t own = tile.i[2] + own_row(strip, lower), other = first + i / 4 * 8 + i % 2;
        point_t at = BY_KEYS ? corner : tile;
        at.i[2] = BY_KEYS ? other : own;
        const float score = masked(args, at, BY_KEYS ? own : other, scaled(scores[strip][i]));
        scores[strip][i] = power_of_two((score - note_at(notes[strip], stage, i).log_total) * M_LOG2E_F);
    }
    const bool passes_end = (IS_CAUSAL || OTHER_TOKENS % TILE_N) && corner.i[2] + TILE_N > end_of_met(args, tile.i[2]);
    if (passes_end || corner.i[2] < first_met(args, tile.i[2] + TILE_M - 1)) FOR_EACH_ROW(strip, lower) {
        const index_t own = tile.i[2] + own_row(strip, lower);
        const int from = clamp(first_met(args, own) - first, (index_t)0, (index_t)TILE_N);
        const int to = clamp(end_of_met(args, own) - first, (index_t)0, (index_t)TILE_N);
        FOR_EACH_SCORE(lower, i, TILE_N) {
            const int place = i / 4 * 8 + i % 2;
            scores[strip][i] = place >= from & place < to ? scores[strip][i] : 0.0f;
        }
    }
}

// Unless fpmath allows their rounding, the factors go in two terms: the nearest 16-bit numbers, and what those leave.
#define WEIGH(part, factors, sheet)                                                                                    \
    uint rounded_##factors[STRIPS][TILE_N / 4], rest_of_##factors[STRIPS][TILE_N / 4];                                 \
    narrow(rounded_##factors, factors);                                                                                \
    if (KEEPS_RESTS) subtract(factors, rounded_##factors), narrow(rest_of_##factors, factors);                         \
    weigh_##part(part##_sums, rounded_##factors, sheet, true);                                                         \
    if (KEEPS_RESTS) weigh_##part(part##_sums, rest_of_##factors, sheet, true)

INLINE void subtract(float factors[STRIPS][TILE_N / 2], uint pairs[STRIPS][TILE_N / 4]) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) UNROLL for (int i = 0; i < TILE_N / 2; i++)
        factors[strip][i] -= widen_own_first_element((ushort)(pairs[strip][i / 2] >> i % 2 * 16));
}

#define STORE_ROWS(name, sums, FEATURES, factor)                                                                       \
    FOR_EACH_ROW(strip, lower) UNROLL for (int j = 0; j < CEIL_DIV(FEATURES, 32); j++) {                               \
        const floatv vector = own_vector(sums[strip] + 16 * j, lower, false);                                          \
        point_t at = walk.tile;                                                                                        \
        at.i[2] += own_row(strip, lower), at.i[3] = 32 * j + member() % 4 * LANES;                                     \
        at.lanes = lanes_before(at.i[3], FEATURES);                                                                    \
        if (at.i[2] < OWN_TOKENS && at.i[3] < FEATURES) store_##name(args, at, vector * factor);                       \
    }

#define CLEARED(sums, count)                                                                                           \
    float sums[STRIPS][(count) / 2];                                                                                   \
    FOR_EACH_ROW(strip, lower) FOR_EACH_SCORE(lower, i, count) sums[strip][i] = 0.0f;                                  \
    PIN_SUMS(sums)

kernel WHOLE_GROUP void attention_backward(PARAMETERS) {
    const args_t args = ARGUMENTS;
    SHARED_MEMORY(own, own_first_BYTES + own_second_BYTES + STAGES * STAGE_BYTES);
    const shared_t ring = own + own_first_BYTES + own_second_BYTES;

    // The last queries and the first keys meet the most tokens, so they start first.
    walk_t walk;
    locate(args, BY_KEYS ? get_group_id(0) : POINTS - 1 - get_group_id(0), &walk.tile);
    walk.start = first_met(args, walk.tile.i[2]) / TILE_N * TILE_N;
    walk.stretches = CEIL_DIV(max(end_of_met(args, walk.tile.i[2] + TILE_M - 1) - walk.start, (index_t)0), TILE_N);
    int turns = walk.stretches * (BY_KEYS ? HEADS_PER_KEY : 1);
    PIN_WORD(turns);  // Given a constant, the compiler unrolls every turn in spite of NO_UNROLL.
    walk.turns = turns;

    copy_own_first_sheet(args, walk.tile, own);
    copy_own_second_sheet(args, walk.tile, own + own_first_BYTES);
    NO_UNROLL for (int turn = 0; turn < AHEAD; turn++) copy_turn(args, walk, turn, ring);

    note_t notes[STRIPS][2];
#if BY_KEYS
    CLEARED(second_sums, PADDED_WIDTH);
#else
    FOR_EACH_ROW(strip, lower) {
        point_t at = walk.tile;
        at.i[2] += own_row(strip, lower);
        notes[strip][lower] = note_of(args, at);
    }
#endif
    CLEARED(first_sums, PADDED_DEPTH);

    NO_UNROLL for (index_t turn = 0; turn < turns; turn++) {
        shared_t stage = ring + modulo(turn, STAGES) * STAGE_BYTES;
        CLEARED(shares, TILE_N);
        CLEARED(slopes, TILE_N);
        AWAIT_COPIES(AHEAD - 1);
        PIN_WORD(stage);
        multiply_firsts(shares, own, stage, false);
        multiply_seconds(slopes, own + own_first_BYTES, stage + other_first_BYTES, false);
        copy_turn(args, walk, turn + AHEAD, ring);
        AWAIT_PRODUCTS(1);
        PIN_SUMS(shares);
        share_out(args, walk.tile, corner_of(walk, turn), shares, notes, stage);
        PIN_SUMS(shares);
        AWAIT_PRODUCTS(0);
        PIN_SUMS(slopes);
        FOR_EACH_ROW(strip, lower) FOR_EACH_SCORE(lower, i, TILE_N)
            slopes[strip][i] = (slopes[strip][i] - note_at(notes[strip], stage, i).mean) * shares[strip][i];
        WEIGH(first, slopes, stage);
#if BY_KEYS
        WEIGH(second, shares, stage + other_first_BYTES);
#endif
        AWAIT_PRODUCTS(0);
        PIN_SUMS(first_sums);
#if BY_KEYS
        PIN_SUMS(second_sums);
#endif
    }
    AWAIT_COPIES(0);  // Without any turn, its own sheets are still on their way.

    STORE_ROWS(diff_first, first_sums, DEPTH, SCALE)
#if BY_KEYS
    STORE_ROWS(diff_second, second_sums, WIDTH, 1.0f)
#endif
}
