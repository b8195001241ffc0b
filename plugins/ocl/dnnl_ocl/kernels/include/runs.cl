// A sum of floats moves into a second one after so many terms. Else a large term could swallow every later one.
#define RUN_OF_TERMS 1024

// Whether the sums must move before they take so many terms more; `taken` counts since they last did.
INLINE bool ends_run(index_t *taken, const index_t terms) {
    const bool is_full = *taken + terms > RUN_OF_TERMS;
    *taken = is_full ? terms : *taken + terms;
    return is_full;
}
