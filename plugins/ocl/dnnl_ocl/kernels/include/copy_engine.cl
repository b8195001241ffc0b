// Hopper's copy engine, which moves a box of a tensor into a sheet, and the rings of sheets that it fills.
//
// A work-group has MULTIPLIERS warps that multiply, and four more. One work item of those drives the engine.

#define MULTIPLIERS (GROUP_SIZE / 32 - 4)
#define MAP_BYTES 128
#define SET(field, operands, value)                                                                                    \
    asm volatile("//sm_90a tensormap.replace.tile." field " [%0], " operands ";" ::"r"(draft), value : "memory")
#define SET_WORD(field, operands, value) SET(field ".shared::cta.b1024.b32", operands, "r"(value))
#define SET_CONSTANT(field, value) SET(field ".shared::cta.b1024.b32", "%1", "n"(value))
#define SET_AXIS(axis, box)                                                                                            \
    SET_WORD("global_dim", #axis ", %1", shape.dims[axis]);                                                            \
    SET_WORD("box_dim", #axis ", %1", box);                                                                            \
    SET_WORD("element_stride", #axis ", %1", 1)
#define SET_STRIDE(axis) SET("global_stride.shared::cta.b1024.b64", #axis ", %1", "l"(shape.strides[axis]))

// The innermost axis comes first. The strides are those of the other axes, in bytes.
typedef struct {
    uint dims[4];
    ulong strides[3];
} shape_t;

// A whole warp describes a tensor of MAP_RANK axes to the engine, using MAP_BYTES of local memory at `draft`.
// A box is one panel of `box_rows` rows. Its elements outside the tensor become zeros.
INLINE void make_map(global void *map, const shared_t draft, global const void *tensor, const shape_t shape,
                     const uint box_rows) {
    asm volatile("st.shared.u32 [%0], 0; bar.warp.sync -1;" ::"r"(draft + 4 * (member() % 32)) : "memory");
    if (member() % 32 == 0) {
        SET("global_address.shared::cta.b1024.b64", "%1", "l"(tensor));
        SET_CONSTANT("rank", MAP_RANK - 1);
        SET_CONSTANT("elemtype", ELEMENT_BYTES / 2);  // An unsigned integer.
        SET_CONSTANT("swizzle_mode", 3);              // That of a sheet.
        SET_CONSTANT("interleave_layout", 0);
        SET_CONSTANT("fill_mode", 0);
        SET_AXIS(0, 128 / ELEMENT_BYTES);
        SET_AXIS(1, box_rows); SET_STRIDE(0);
        SET_AXIS(2, 1); SET_STRIDE(1);
#if MAP_RANK == 4
        SET_AXIS(3, 1); SET_STRIDE(2);
#endif
    }
    asm volatile("bar.warp.sync -1;\n"
                 "//sm_90a tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                 " [%0], [%1], 128;\n"
                 "//sm_90a fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                 ::"l"(map), "r"(draft) : "memory");
}

// Making a map takes most of a microsecond, so each has one of the four extra warps. A barrier must follow.
#define MAKE_MAP(number, name, box_rows)                                                                               \
    if (member() / 32 == MULTIPLIERS + number) {                                                                       \
        const shape_t shape = name##_SHAPE;                                                                            \
        make_map(maps + number * MAP_BYTES, drafts + number * MAP_BYTES, args.name, shape, box_rows);                  \
    }

#define COPY_BOX(rank, corner)                                                                                         \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.tile.mbarrier::complete_tx::bytes"              \
                 " [%0], [%1, {" corner "}], [%2];"                                                                    \
                 ::"r"(to), "l"(map), "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory")

INLINE void copy_box(const shared_t to, global const void *map, const int4 at, const shared_t barrier) {
    if (MAP_RANK == 4) COPY_BOX("4d", "%3, %4, %5, %6");
    else COPY_BOX("3d", "%3, %4, %5");
}

INLINE void make_barrier(const shared_t barrier, const uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// A new barrier counts as having ended an odd round.
INLINE void await_round(const shared_t barrier, const uint parity) {
    uint has_ended;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(has_ended) : "r"(barrier), "r"(parity) : "memory");
    } while (!has_ended);
}

// A place in a ring of stages. Each stage has two barriers: one says that it is full, and one that it is free.
#define BARRIER_BYTES 16
typedef struct {
    shared_t start, barriers;
    uint stages, stage_bytes, stage, parity;
} ring_t;

INLINE shared_t sheets(const ring_t ring) { return ring.start + ring.stage * ring.stage_bytes; }
INLINE shared_t is_full(const ring_t ring) { return ring.barriers + BARRIER_BYTES * ring.stage; }
INLINE shared_t is_free(const ring_t ring) { return is_full(ring) + 8; }

INLINE void advance(ring_t *ring) {
    if (++ring->stage == ring->stages) ring->stage = 0, ring->parity ^= 1;
}

// The whole work-group calls this, and then meets at a barrier.
INLINE void make_barriers(ring_t ring, const uint reading_warps) {
    ring.stage = member();
    if (ring.stage < ring.stages) make_barrier(is_full(ring), 1), make_barrier(is_free(ring), reading_warps);
}

// Waits until the stage is free. It will count as full when so many bytes have arrived.
INLINE void claim(const ring_t ring, const uint bytes) {
    await_round(is_free(ring), ring.parity ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(is_full(ring)), "r"(bytes) : "memory");
}

INLINE void await_stage(const ring_t ring) { await_round(is_full(ring), ring.parity); }

// Says that this warp has read a stage, given the stage's `is_free`.
INLINE void release(const shared_t barrier) {
    if (member() % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Teams of four warps take turns on the tensor cores, so that one multiplies while the others do their remaining work.
#define TEAMS (MULTIPLIERS / 4)
INLINE uint own_team(void) { return member() / 128; }
INLINE void await_own_turn(void) { asm volatile("bar.sync %0, 256;" ::"r"(1 + own_team()) : "memory"); }
INLINE void pass_turn_on(void) { asm volatile("bar.arrive %0, 256;" ::"r"(1 + (own_team() + 1) % TEAMS) : "memory"); }

INLINE void start_turns(void) {
    if (own_team() == TEAMS - 1) pass_turn_on();
}

// The four warps that hold the fetching work item give their registers to the others.
INLINE void give_registers(void) { SM_90A("setmaxnreg.dec.sync.aligned.u32 " SPELLED(FETCHER_REGISTERS) ";"); }
INLINE void take_registers(void) { SM_90A("setmaxnreg.inc.sync.aligned.u32 " SPELLED(MULTIPLIER_REGISTERS) ";"); }
