// kernels/include/ptx.cl and the matrix instructions in plain OpenCL C, after the PTX manual, for a device that shares
// the host's addresses. Local memory and what lanes pass one another lie in a host array at STATE.
//
// A copy spoils its target at once and arrives only when it is awaited, so a wrong count of stages gives NaN.

#undef UNROLL
#define UNROLL NO_UNROLL

#define PIECES (232 * 1024 / 16)
typedef uint shared_t;
typedef struct {
    uint4 pieces[PIECES], on_their_way[PIECES];
    uint commit_of[PIECES], commits[1024], words[1024][6];
} state_t;

#define state ((global state_t *)STATE + get_group_id(0))
#define me ((uint)get_local_id(0))
#define of_lane(lane) state->words[me / 32 * 32 + (lane)]
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED_MEMORY(name, bytes) const shared_t name = 1024; state->commits[me] = 0

INLINE void copy_piece(const shared_t to, global const void *from, const int count, const bool is_read_again) {
    global uchar *bytes = (global uchar *)&state->on_their_way[to / 16];
    const bool is_legal = to % 16 == 0 && (count == 0 || (ulong)from % 16 == 0);
    for (int i = 0; i < 16; i++) bytes[i] = !is_legal ? 0xff : i < count ? ((global const uchar *)from)[i] : 0;
    state->pieces[to / 16] = ~0u;
    state->commit_of[to / 16] = state->commits[me] + 1;
}

INLINE void store_byte(const shared_t to, const uint byte) { ((global uchar *)state->pieces)[to] = byte; }
INLINE void commit_copies(void) { state->commits[me]++; }

INLINE void AWAIT_COPIES(const uint pending) {
    SYNC;
    for (uint piece = me; piece < PIECES; piece += GROUP_SIZE)
        if (state->commit_of[piece] && state->commit_of[piece] + pending <= state->commits[me])
            state->pieces[piece] = state->on_their_way[piece], state->commit_of[piece] = 0;
    SYNC;
}

#define begin_products()
#define commit_products()
#define AWAIT_PRODUCTS(pending)
#define PIN_FLOAT(x)
#define PIN_WORD(x)
#define KEEP_WORD(x)
#define power_of_two exp2
#define reciprocal(x) (1.0f / (x))

INLINE uint pair_of_f16(const float low, const float high) { return upsample(to_f16(high), to_f16(low)); }
INLINE uint pair_of_bf16(const float low, const float high) { return upsample(to_bf16(high), to_bf16(low)); }

INLINE float2 floats_of(const uint pair) { return (float2)(from_f16(pair), from_f16(pair >> 16)); }
INLINE uint pair_of(const float2 x) { return pair_of_f16(x.x, x.y); }
INLINE uint subtract_pairs(const uint a, const uint b) { return pair_of(floats_of(a) - floats_of(b)); }
INLINE uint multiply_pairs(const uint a, const uint b) { return pair_of(floats_of(a) * floats_of(b)); }
INLINE uint rest_of_products(uint a, uint b, uint c) { return pair_of(floats_of(a) * floats_of(b) - floats_of(c)); }
INLINE uint mask_and_flip(const uint word, const uint mask, const uint flips) { return word & mask ^ flips; }

INLINE uint pick_bytes(const uint low, const uint high, const uint selector) {
    uint word = 0;
    for (int i = 0; i < 4; i++) word |= (uint)(upsample(high, low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return word;
}

INLINE uint4 piece_or_zeros(global const void *from, const bool exists, const bool is_read_once) {
    return !exists ? (uint4)0 : (ulong)from % 16 ? (uint4)~0u : *(global const uint4 *)from;
}

INLINE void store_piece(const shared_t to, const uint words[4]) { state->pieces[to / 16] = vload4(0, words); }
INLINE float4 load_floats(const shared_t from) { return as_float4(state->pieces[from / 16]); }
#define fetch_ahead(from)

INLINE void publish(const uint *words, const int count) {
    SYNC;
    for (int i = 0; i < count; i++) state->words[me][i] = words[i];
    SYNC;
}

INLINE uint exchange(uint word, const int distance) {
    publish(&word, 1);
    return of_lane(me % 32 ^ distance)[0];
}

INLINE ushort half_at(const shared_t address) { return ((global ushort *)state->pieces)[address / 2]; }

INLINE void load_matrices(uint x[4], shared_t row, const bool transposes) {
    publish(&row, 1);
    const uint r = me % 32 / 4, q = me % 4;
    for (int matrix = 0; matrix < 4; matrix++) {
        const shared_t low = transposes ? of_lane(8 * matrix + 2 * q)[0] + 2 * r : of_lane(8 * matrix + r)[0] + 4 * q;
        const shared_t high = transposes ? of_lane(8 * matrix + 2 * q + 1)[0] + 2 * r : low + 2;
        x[matrix] = upsample(half_at(high), half_at(low));
    }
}

#define ELEMENT_f16(word, i) from_f16((word) >> 16 * (i))
#define ELEMENT_bf16(word, i) from_bf16((word) >> 16 * (i))
#define ELEMENT_f32(word, i) as_float((word) & 0xffffe000)
#define ELEMENT_s8(word, i) (int)(char)((word) >> 8 * (i))
#define ELEMENT_u8(word, i) (int)(uchar)((word) >> 8 * (i))

// Word w of the eight in a slice: of a row that a warp holds in registers, and of a line that a descriptor covers.
INLINE uint word_in_registers(const uint row, const uint w) { return of_lane(row % 8 * 4 + w % 4)[w / 4 * 2 + row / 8]; }

static uint word_in_memory(const ulong descriptor, const bool transposes, const uint line, const uint w) {
    const uint start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16;
    const uint stride = (descriptor >> 32 & 0x3fff) * 16;
    uint word = 0;
    for (uint k = 2 * w; k < 2 * w + 2; k++) {
        const uint across = line / 64 * leading + line % 64 * 2 + k / 8 * stride + k % 8 * 128;
        const uint address = start + (transposes ? across : line / 8 * stride + line % 8 * 128 + 2 * k);
        word |= (uint)half_at(address ^ (address >> 3 & 0x70)) << 16 * (k % 2);
    }
    return descriptor >> 62 == 1 ? word : ~0u;
}

#define ADD_PRODUCTS(COLUMNS, PER_WORD, LEFT, left_word, RIGHT, right_word)                                            \
    NO_UNROLL for (int sum = 0; sum < COLUMNS / 2; sum++) NO_UNROLL for (int w = 0; w < 8; w++) {                      \
        const uint row = me % 32 / 4 + sum / 2 % 2 * 8, column = sum / 4 * 8 + me % 4 * 2 + sum % 2;                   \
        const uint x = left_word, y = right_word;                                                                      \
        if (w == 0 && !adds) sums[sum] = 0;                                                                            \
        for (int i = 0; i < PER_WORD; i++) sums[sum] += LEFT(x, i) * RIGHT(y, i);                                      \
    }
