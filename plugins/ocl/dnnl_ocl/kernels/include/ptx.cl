// NVIDIA's instructions around the tensor cores, as inline PTX. The products themselves are generated.
//
// The driver compiles for sm_90, which lacks wgmma. So a line that starts with "//sm_90a" or "//resident" goes through
// it as a comment, and tensor_cores/ptx.py acts on it in the binary.

typedef uint shared_t;  // An address in local memory.

#define SPELL(x) #x
#define SPELLED(x) SPELL(x)
#define SM_90A(instruction) asm volatile("//sm_90a " instruction ::: "memory")

// The swizzle of a sheet repeats every 1024 bytes. In the resident kernel, the work items beyond GROUP_SIZE leave at
// once, so the others meet at a barrier of their own.
#ifdef IS_JOB
#define SHARED_MEMORY(name, bytes)                                                                                     \
    if (get_local_id(0) >= GROUP_SIZE) return;                                                                         \
    const shared_t name = ((shared_t)(ulong)job.room + 1023) & ~1023u
#define MEET asm volatile("bar.sync 1, %0;" ::"n"(GROUP_SIZE) : "memory")
#else
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED_MEMORY(name, bytes)                                                                                     \
    local uint4 name##_array[(bytes) / 16] __attribute__((aligned(1024)));                                             \
    const shared_t name = (shared_t)(ulong)name##_array;                                                               \
    asm volatile("//resident " SPELLED(RESIDENT))
#endif

// Starts to copy 16 bytes, of which all but the first `count` are zeros and are not read.
INLINE void copy_piece(const shared_t to, global const void *from, const int count, const bool is_read_again) {
    if (is_read_again)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(count) : "memory");
    else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(count) : "memory");
}

INLINE void store_byte(const shared_t to, const uint byte) {
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(to), "r"(byte) : "memory");
}

INLINE void store_piece(const shared_t to, const uint words[4]) {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                 ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

// The compiler may merge two such loads, and no barrier holds one back. So pin the address after the barrier.
INLINE float4 load_floats(const shared_t from) {
    float x, y, z, w;
    asm("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "r"(from));
    return (float4)(x, y, z, w);
}

INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but the newest `pending` commits of the whole work-group have arrived.
#define AWAIT_COPIES(pending)                                                                                          \
    do {                                                                                                               \
        asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");                                             \
        if (HAS_WGMMA) SM_90A("fence.proxy.async.shared::cta;");                                                       \
        MEET;                                                                                                          \
    } while (0)

INLINE void begin_products(void) { SM_90A("wgmma.fence.sync.aligned;"); }
INLINE void commit_products(void) { SM_90A("wgmma.commit_group.sync.aligned;"); }
#define AWAIT_PRODUCTS(pending)                                                                                        \
    if (HAS_WGMMA) asm volatile("//sm_90a wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// wgmma uses its registers until it is awaited, which the compiler cannot know. Nothing moves across these.
#define PIN_FLOAT(x) asm volatile("" : "+f"(x)::"memory")
#define PIN_WORD(x) asm volatile("" : "+r"(x)::"memory")

// Hides how a word came about. The compiler would rather work it out again in a loop than give it a register.
#define KEEP_WORD(x) asm("" : "+r"(x))

// The word of the work item whose lane differs from this one's in the bits of `distance`.
INLINE uint exchange(uint word, const int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(distance));
    return word;
}

// Each lane names a row of 16 bytes, eight lanes to a matrix. Lane 4r + q gets word q of row r, or of column r.
#define LOAD_MATRICES(form, x, row)                                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"                            \
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row) : "memory")

INLINE void load_matrices(uint x[4], const shared_t row, const bool transposes) {
    if (transposes) LOAD_MATRICES(".trans", x, row);
    else LOAD_MATRICES("", x, row);
}

INLINE uint pair_of_f16(const float low, const float high) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE uint pair_of_bf16(const float low, const float high) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// These three work on pairs of f16.
INLINE uint subtract_pairs(uint a, const uint b) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

INLINE uint multiply_pairs(uint a, const uint b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

INLINE uint rest_of_products(const uint a, const uint b, uint rounded) {
    asm("{ .reg .b32 less; neg.f16x2 less, %0; fma.rn.f16x2 %0, %1, %2, less; }" : "+r"(rounded) : "r"(a), "r"(b));
    return rounded;
}

// Each digit of the selector, in hexadecimal, names one of the eight bytes.
INLINE uint pick_bytes(uint low, const uint high, const uint selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

// word & mask ^ flips, which the compiler would make two instructions.
INLINE uint mask_and_flip(uint word, const uint mask, const uint flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
}

// 16 aligned bytes, or zeros. It takes no branch, so many can be on their way at once, and it stays on its side of a
// barrier. What is read once is the first to leave the caches.
#define LOAD_PIECE(form)                                                                                               \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" form ".v4.u32 {%0, %1, %2, %3}, [%4]; }"         \
                 : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "l"(from), "r"((int)exists))

INLINE uint4 piece_or_zeros(global const void *from, const bool exists, const bool is_read_once) {
    uint x = 0, y = 0, z = 0, w = 0;
    if (is_read_once) LOAD_PIECE(".cs.L2::128B");
    else LOAD_PIECE("");
    return (uint4)(x, y, z, w);
}

INLINE void fetch_ahead(global const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Each is one instruction, since it flushes subnormal numbers.
INLINE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
