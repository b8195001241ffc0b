// What a product sums in: float, with the epilogue after it; or int, which goes to dst as it is.

#if SUMS_INTEGERS
typedef int term_t;
typedef WIDE(int) termv;
#define TERM(tensor, x) convert_int(x)
#define TERMS(tensor, x) WIDE(convert_int)(x)
#define CONCLUDE(args, at, sums) (sums)
#define DELIVER put_dst
#else
typedef float term_t;
typedef floatv termv;
#define TERM(tensor, x) widen_##tensor##_element(x)
#define TERMS(tensor, x) widen_##tensor(x)
#define CONCLUDE apply_post_ops
#define DELIVER store_dst
#endif

typedef union {
    termv vector;
    term_t lane[LANES];
} terms_t;
