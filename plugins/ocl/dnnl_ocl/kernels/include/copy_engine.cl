// Hopper's copy engine, which moves a box of a tensor into a sheet, and the barriers that count what has arrived.

#define BOX_ROWS 64
#define BOX_BYTES (BOX_ROWS * 128)
#define MAP_BYTES 128
#define SET(field, operands) "//sm_90a tensormap.replace.tile." field ".shared::cta.b1024.b32 [%0], " operands ";\n"
#define SET_WIDE(field, operands) \
    "//sm_90a tensormap.replace.tile." field ".shared::cta.b1024.b64 [%0], " operands ";\n"

// A whole warp describes a tensor of three axes to the engine. `draft` is MAP_BYTES of local memory. Strides are bytes.
INLINE void make_map(global void *map, const shared_t draft, global const void *tensor, const uint inner,
                     const uint middle, const uint outer, const ulong middle_stride, const ulong outer_stride) {
    asm volatile("st.shared.u32 [%0], 0; bar.warp.sync -1;" ::"r"(draft + 4 * (member() % 32)) : "memory");
    // Elements go as unsigned integers, with the swizzle of a sheet, and zeros outside the tensor.
    if (member() % 32 == 0)
        asm volatile(SET_WIDE("global_address", "%1") SET("rank", "2") SET("elemtype", "%2")
                     SET("global_dim", "0, %3") SET("global_dim", "1, %4") SET("global_dim", "2, %5")
                     SET_WIDE("global_stride", "0, %6") SET_WIDE("global_stride", "1, %7")
                     SET("box_dim", "0, %8") SET("box_dim", "1, " SPELLED(BOX_ROWS)) SET("box_dim", "2, 1")
                     SET("element_stride", "0, 1") SET("element_stride", "1, 1") SET("element_stride", "2, 1")
                     SET("interleave_layout", "0") SET("swizzle_mode", "3") SET("fill_mode", "0")
                     ::"r"(draft), "l"(tensor), "n"(sizeof(src_t) / 2), "r"(inner), "r"(middle), "r"(outer),
                     "l"(middle_stride), "l"(outer_stride), "r"(TILE_K) : "memory");
    asm volatile("bar.warp.sync -1;\n"
                 "//sm_90a tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
                 " [%0], [%1], 128;\n"
                 "//sm_90a fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
                 ::"l"(map), "r"(draft) : "memory");
}

INLINE void copy_box(const shared_t to, global const void *map, const int inner, const int middle, const int outer,
                     const shared_t barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];"
                 ::"r"(to), "l"(map), "r"(inner), "r"(middle), "r"(outer), "r"(barrier) : "memory");
}

INLINE void make_barrier(const shared_t barrier, const uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void expect_bytes(const shared_t barrier, const uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void arrive(const shared_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// A new barrier counts as having ended an odd round.
INLINE void await_round(const shared_t barrier, const uint parity) {
    uint has_ended;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(has_ended) : "r"(barrier), "r"(parity) : "memory");
    } while (!has_ended);
}
