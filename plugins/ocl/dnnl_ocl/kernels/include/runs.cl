// Floats are summed in runs of this many terms, so that one large term cannot swallow all later ones.
#define RUN_OF_TERMS 1024

// Whether the sums must be added to the totals before `terms` more terms. `taken` counts the current run's terms.
INLINE bool ends_run(index_t *taken, const index_t terms) {
    const bool is_full = *taken + terms > RUN_OF_TERMS;
    *taken = is_full ? terms : *taken + terms;
    return is_full;
}
