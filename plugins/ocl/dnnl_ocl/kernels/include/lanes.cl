// Gathers and scatters for vectors of $T whose lanes are masked or not contiguous.

typedef union {
    WIDE($T) vector;
    $T lane[LANES];
} ${space}_${T}_lanes_t;

#ifndef HAS_LANE_PLACES
#define HAS_LANE_PLACES
typedef struct {
    union {
        WIDE($I) vector;
        $I lane[LANES];
    } offsets;
    union {
        WIDE(int) vector;
        int lane[LANES];
    } mask;
} places_t;
#endif

INLINE WIDE($T) gather_${space}_$T($space const $T *base, const WIDE($I) offsets, const WIDE(int) mask) {
    const places_t places = {{offsets}, {mask}};
    ${space}_${T}_lanes_t x;
    $unroll for (int lane = 0; lane < LANES; lane++) x.lane[lane] = places.mask.lane[lane] ? base[places.offsets.lane[lane]] : 0;
    return x.vector;
}

INLINE void scatter_${space}_$T($space $T *base, const WIDE($I) offsets, const WIDE(int) mask, const WIDE($T) value) {
    const places_t places = {{offsets}, {mask}};
    const ${space}_${T}_lanes_t x = {value};
    $unroll for (int lane = 0; lane < LANES; lane++)
        if (places.mask.lane[lane]) base[places.offsets.lane[lane]] = x.lane[lane];
}
