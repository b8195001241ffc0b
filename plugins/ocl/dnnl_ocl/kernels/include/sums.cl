// Kahan's compensated sum, for the reductions whose length has no bound.

typedef struct {
    floatv total, excess;
} sum_t;

INLINE sum_t empty_sum(void) {
    const sum_t sum = {(floatv)0, (floatv)0};
    return sum;
}

INLINE void accumulate(sum_t *sum, const floatv x) {
    const floatv corrected = x - sum->excess;
    const floatv total = sum->total + corrected;
    // An infinite total would turn into NaN through its excess.
    sum->excess = fabs(total) < INFINITY ? (total - sum->total) - corrected : (floatv)0;
    sum->total = total;
}
