// The start of every kernel's source. Macros in capitals that no file defines are generated for each step.

// Generated constants cause many harmless warnings, which would bury an error in the build log.
#ifdef __clang__
#pragma clang diagnostic ignored "-Weverything"
#endif

#if HAS_INT64
typedef ulong bytes_t;
#else
typedef uint bytes_t;
// Without these, a masked device would compile 64-bit code that a device without such integers cannot.
#define long this_device_has_no_64_bit_integers
#define ulong this_device_has_no_64_bit_integers
#endif

#if IS_WIDE
typedef long index_t;
typedef ulong uindex_t;
#else
typedef int index_t;
typedef uint uindex_t;
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define WHOLE_GROUP __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
#define CEIL_DIV(count, step) (((count) + (step) - 1) / (step))
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

// If PoCL's compiler can tell that the argument of rint, floor, exp and others is NaN, it gives garbage or hangs.
#ifdef POCL_DEVICE_ADDRESS_BITS
INLINE float hidden_nan(void) {
    volatile float x = NAN;
    return x;
}
#define NAN_CONSTANT hidden_nan()
#else
#define NAN_CONSTANT NAN
#endif

// A kernel that uses these three macros can also be a job of the resident kernel. Its local arrays then lie `start`
// bytes into the job's local memory, and earlier steps may still be running until AWAIT_EARLIER_STEPS.
#ifdef IS_JOB
#define GROUP_NUMBER job.group
#define LOCAL_ARRAY(T, name, count, start) local T *const name = (local T *)(job.room + (start))
#define AWAIT_EARLIER_STEPS await_as_group(job)
#else
#define GROUP_NUMBER get_group_id(0)
#define LOCAL_ARRAY(T, name, count, start) local T name[count]
#define AWAIT_EARLIER_STEPS
#endif

// WIDE(float) is the vector type, and WIDE(convert_float) its function.
#if LANES == 1
#define WIDE(name) name
#define LOAD_UNALIGNED(pointer) (*(pointer))
#define STORE_UNALIGNED(value, pointer) (*(pointer) = (value))
#else
#define WIDE(name) JOIN(name, LANES)
#define LOAD_UNALIGNED(pointer) WIDE(vload)(0, pointer)
#define STORE_UNALIGNED(value, pointer) WIDE(vstore)(value, 0, pointer)
#endif

#define LOAD_ALIGNED(T, pointer) (*(global const WIDE(T) *)(pointer))
#define STORE_ALIGNED(T, value, pointer) (*(global WIDE(T) *)(pointer) = (value))

// NVIDIA's compiler splits an access to a ushort8 in two, even through as_uint4.
#if LANES == 8 && __ENDIAN_LITTLE__
INLINE ushort8 halves(const uint4 x) { return ((ushort8)(convert_ushort4(x), convert_ushort4(x >> 16))).s04152637; }
INLINE uint4 words(const ushort8 x) { return upsample(x.odd, x.even); }
#define LOAD_PAIRED(T, pointer) halves(*(global const uint4 *)(pointer))
#define STORE_PAIRED(T, value, pointer) (*(global uint4 *)(pointer) = words(value))
#else
#define LOAD_PAIRED LOAD_ALIGNED
#define STORE_PAIRED STORE_ALIGNED
#endif

typedef WIDE(float) floatv;

typedef union {
    floatv vector;
    float lane[LANES];
} lanes_t;

// Indices are signed, so that compilers may fold them into addresses, but divide faster without a sign.
INLINE index_t quotient(index_t index, index_t divisor) { return (uindex_t)index / (uindex_t)divisor; }
INLINE index_t modulo(index_t index, index_t divisor) { return (uindex_t)index % (uindex_t)divisor; }
INLINE bool is_within(index_t index, index_t extent) { return (uindex_t)index < (uindex_t)extent; }

// Removes the lowest digit from a number, and returns it.
INLINE index_t take(index_t *number, index_t base) {
    const index_t digit = modulo(*number, base);
    *number = quotient(*number, base);
    return digit;
}

// For a divisor that is a kernel argument, beside which the host passes a multiplier and a shift. The index is below
// 2^31, so the sum does not overflow.
INLINE index_t quotient_by(index_t index, index_t divisor, uint2 reciprocal) {
    if (sizeof(index_t) > 4) return quotient(index, divisor);
    return (mul_hi((uint)index, reciprocal.x) + (uint)index) >> reciprocal.y;
}

#if LANES > 1
INLINE WIDE(int) quotients_by(WIDE(int) indices, int divisor, uint2 reciprocal) {
    const WIDE(uint) whole = WIDE(as_uint)(indices);
    return WIDE(as_int)((mul_hi(whole, (WIDE(uint))reciprocal.x) + whole) >> reciprocal.y);
}
#endif

INLINE index_t take_by(index_t *number, index_t base, uint2 reciprocal) {
    const index_t whole = *number;
    *number = quotient_by(whole, base, reciprocal);
    return whole - *number * base;
}
