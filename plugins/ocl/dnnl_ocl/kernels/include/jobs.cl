// What the jobs of the resident kernel share. runtime/timetable.py writes the table that they read.

#define JOB_INLINE static inline __attribute__((always_inline))

// The words at the head of a run's table, each in a cache line of its own, count the jobs taken and the jobs done.
#define TAKEN 0
#define DONE 32
#define GIVEN_UP 0x40000000u  // Setting this bit in the count of jobs done ends every wait.

typedef struct {
    uint first, end;  // The range of this step's job numbers.
    uint awaited;     // The jobs that must be done before it starts.
    uint groups;
    ushort body, awaits_itself;
    ushort pointers, numbers;  // Where they start in the table.
} entry_t;

typedef struct {
    uint group, awaited;
    local uchar *room;
    global uint *counts, *alarm;
} job_t;

// A pointer in the table has the number of a buffer argument in its top 16 bits, and a byte offset in the other 48.
typedef global uchar *base_t;
#define BASE_OF(word) (global void *)bases[(word) >> 48]
#define START_OF(word) ((word) & 0xffffffffffff)

#if HAS_PTX
// The acquire also invalidates the compute unit's cache, so later loads see what the finished jobs have stored.
JOB_INLINE uint jobs_done(global uint *counts) {
    uint done;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(done) : "l"(counts + DONE) : "memory");
    return done;
}

JOB_INLINE void count_as_done(global uint *counts) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counts + DONE) : "memory");
}
#else
JOB_INLINE uint jobs_done(global uint *counts) { return atomic_or(counts + DONE, 0); }

JOB_INLINE void count_as_done(global uint *counts) {
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_inc(counts + DONE);
}
#endif

// False if the run has been given up. This is the only wait across work-groups.
JOB_INLINE bool await_jobs(const job_t job) {
    _Pragma("unroll 1") for (uint polls = 0; polls < MOST_POLLS; polls++) {
        const uint done = jobs_done(job.counts);
        if (done >= job.awaited) return done < GIVEN_UP;
    }
    atomic_or(job.alarm, 1);
    atomic_or(job.counts + DONE, GIVEN_UP);
    return false;
}

// The caller continues even after a timeout, when its inputs may be garbage. They must not lead it out of bounds.
JOB_INLINE void await_as_group(const job_t job) {
    if (get_local_id(0) == 0) await_jobs(job);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
