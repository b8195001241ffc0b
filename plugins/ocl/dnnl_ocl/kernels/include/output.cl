// Writing the tensor "$name". Only the lanes inside it are written.

INLINE void put_$name(const args_t args, point_t at, const ${name}_vector_t value) {
    global $T *first = args.$name + ${name}_offset(args, at);
    if ($access == ALIGNED && at.lanes == LANES) {
        STORE_$aligned($T, value, first);
    } else if ($access == CONTIGUOUS && at.lanes == LANES) {
        STORE_UNALIGNED(value, first);
    } else {
        const ${name}_lanes_t scattered = {value};
        UNROLL for (int lane = 0; lane < LANES; lane++, at.i[$lane_axis]++)
            if (lane < at.lanes) args.$name[${name}_offset(args, at)] = scattered.lane[lane];
    }
}

#define store_$name(args, at, x) put_$name(args, at, WIDE(to_$dtype)(x))
