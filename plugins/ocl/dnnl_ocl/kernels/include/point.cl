// The places at which kernels read and write their tensors.

// A vector's place in a tensor: the logical index of its first lane, and how many lanes are inside.
typedef struct {
    index_t i[RANK];
    int lanes;
} point_t;

typedef struct {
    FIELDS
#ifdef OWN_FIELDS
    OWN_FIELDS
#endif
} args_t;

// Where the lanes of a vector lie in memory.
enum { REPEATED, SCATTERED, CONTIGUOUS, ALIGNED };

// How many lanes of a vector at `start` fall before `end`; a constant if the vectors fill the axis.
INLINE int lanes_before(index_t start, index_t end) {
    return end % LANES == 0 ? LANES : (int)min((index_t)LANES, end - start);
}

INLINE point_t origin(void) {
    point_t at;
    UNROLL for (int axis = 0; axis < RANK; axis++) at.i[axis] = 0;
    at.lanes = LANES;
    return at;
}
