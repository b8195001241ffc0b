// Reading the tensor "$name".

typedef $T ${name}_t;
typedef WIDE($T) ${name}_vector_t;

typedef union {
    ${name}_vector_t vector;
    $T lane[LANES];
} ${name}_lanes_t;

INLINE index_t ${name}_offset(const args_t args, const point_t at) { return $offset; }

// One element, as it is stored.
INLINE $T ${name}_element(const args_t args, const point_t at) { return args.$name[${name}_offset(args, at)]; }

// A whole vector that is known to be contiguous, as it is stored.
INLINE ${name}_vector_t ${name}_run(const args_t args, const point_t at) {
    global const $T *first = args.$name + ${name}_offset(args, at);
    return $access == ALIGNED ? LOAD_$aligned($T, first) : LOAD_UNALIGNED(first);
}

// Any vector, as it is stored. The lanes outside the tensor hold nothing of meaning.
INLINE ${name}_vector_t fetch_$name(const args_t args, point_t at) {
    if ($access == REPEATED) return (${name}_vector_t)${name}_element(args, at);
    if ($access != SCATTERED && at.lanes == LANES) return ${name}_run(args, at);
    ${name}_lanes_t gathered;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        gathered.lane[lane] = ${name}_element(args, at);
        at.i[$lane_axis] += lane + 1 < at.lanes;
    }
    return gathered.vector;
}

// Macros, because a type that is only ever copied has no conversions.
#define widen_${name}_element(x) from_$dtype(x)
#define widen_$name(x) WIDE(from_$dtype)(x)
#define load_$name(args, at) widen_$name(fetch_$name(args, at))
