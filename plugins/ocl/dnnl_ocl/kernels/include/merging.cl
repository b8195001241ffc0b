// Merges one query's partial attention results from several ranges of keys.

typedef struct {
    float peak, total;
    floatv sums;
} partial_t;

#define NO_KEYS {-INFINITY, 0.0f, (floatv)0.0f}

// An empty softmax has the peak -inf, and shares of 0.
INLINE float share_of(const float score, const float peak) {
    return POWER_OF_TWO((score - (peak == -INFINITY ? 0.0f : peak)) * M_LOG2E_F);
}

// `all->peak` must already be the maximum over all parts.
INLINE void add_part(partial_t *all, const partial_t part) {
    const float share = share_of(part.peak, all->peak);
    all->total += part.total * share;
    all->sums += part.sums * (CLEARS_NAN && isnan(share) ? 0.0f : share);
}

INLINE partial_t merged(const partial_t *parts, const int count) {
    partial_t all = NO_KEYS;
    UNROLL for (int n = 0; n < count; n++) all.peak = fmax(all.peak, parts[n].peak);
    UNROLL for (int n = 0; n < count; n++) add_part(&all, parts[n]);
    return all;
}
