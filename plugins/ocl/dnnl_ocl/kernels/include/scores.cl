// Which keys a query sees, and what becomes of its scores before the softmax. KEYS counts the keys that exist.

#if HAS_LENGTHS
#define KEYS args.length
#define READ_LENGTH(at) args.length = clamp((index_t)lengths_element(args, at), (index_t)0, (index_t)ALL_KEYS)
#else
#define KEYS ALL_KEYS
#define READ_LENGTH(at)
#endif

// The end of the keys that a query sees.
INLINE index_t horizon(const args_t args, const index_t query) {
    return IS_CAUSAL ? clamp((index_t)(query + 1 + LEAD), (index_t)0, (index_t)KEYS) : KEYS;
}

// The first key that a query sees.
INLINE index_t window_start(const args_t args, const index_t query) {
    return WINDOW ? min(max((index_t)(query + 1 + LEAD), (index_t)WINDOW) - WINDOW, (index_t)KEYS) : 0;
}

INLINE float masked(const args_t args, point_t at, const index_t key, float score) {
    at.i[2] = min(at.i[2], (index_t)(QUERIES - 1)), at.i[3] = min(key, (index_t)(KEYS - 1));
#if HAS_SCORE_TERMS
    score = apply_score_terms(args, at, score);
#endif
#if HAS_MASK
    const float mask = widen_mask_element(mask_element(args, at));
    return ADDS_MASK ? score + mask : mask != 0.0f ? score : -INFINITY;
#else
    return score;
#endif
}

// The factor that normalizes a query's sums, given the softmax's denominator.
INLINE float normalizer(const args_t args, const float total) {
    const bool is_void = KEEPS_NAN ? KEYS == 0 : total == 0.0f || (CLEARS_NAN && isnan(total));
    return is_void ? 0.0f : 1.0f / total;
}
