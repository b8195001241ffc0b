// The accumulator type of a product, and how a sum is stored. Integer sums go to an s32 dst unchanged, and all other
// sums pass through the epilogue.

#if SUMS_INTEGERS
typedef int term_t;
typedef WIDE(int) termv;
#define TERM(tensor, x) convert_int(x)
#define TERMS(tensor, x) WIDE(convert_int)(x)
#else
typedef float term_t;
typedef floatv termv;
#define TERM(tensor, x) widen_##tensor##_element(x)
#define TERMS(tensor, x) widen_##tensor(x)
#endif

#define NEEDS_RUNS(terms) (!SUMS_INTEGERS && (terms) > RUN_OF_TERMS)

#if KEEPS_INTEGERS
typedef termv resultv;
#define CONCLUDE(args, at, sums) (sums)
#define DELIVER put_dst
#else
typedef floatv resultv;
#if IS_COMPENSATED  // See tensor_cores/src_zero_point.py.
#define CONCLUDE(args, at, sums) apply_post_ops(args, at, WIDE(convert_float)((sums) - fetch_compensation(args, at)))
#else
#define CONCLUDE(args, at, sums) apply_post_ops(args, at, WIDE(convert_float)(sums))
#endif
#define DELIVER store_dst
#endif

typedef union {
    termv vector;
    term_t lane[LANES];
} terms_t;
