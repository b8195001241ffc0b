// Joins what several parts of the keys have given for one query.

typedef struct {
    float peak, total;
    floatv sums;
} partial_t;

#define NO_KEYS {-INFINITY, 0.0f, (floatv)0.0f}

// An empty softmax has the peak -inf, and shares of 0.
INLINE float share_of(const float score, const float peak) {
    return power_of_two((score - (peak == -INFINITY ? 0.0f : peak)) * M_LOG2E_F);
}

INLINE partial_t merged(const partial_t *parts, const int count) {
    partial_t all = NO_KEYS;
    UNROLL for (int n = 0; n < count; n++) all.peak = fmax(all.peak, parts[n].peak);
    UNROLL for (int n = 0; n < count; n++) {
        const float share = share_of(parts[n].peak, all.peak);
        all.total += parts[n].total * share;
        all.sums += parts[n].sums * (CLEARS_NAN && isnan(share) ? 0.0f : share);
    }
    return all;
}
