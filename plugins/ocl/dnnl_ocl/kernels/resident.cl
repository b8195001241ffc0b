// Runs many small steps in one launch. A job is one or a few work-groups of a step.
//
// Work-groups take jobs from a counter, in the order of the steps, and a job waits only for jobs with lower numbers. Those
// have been taken by work-groups that are running, so the kernel ends however few of them the device runs at once.

#define NO_BODY 0xffff
#define RELEASER (JOB_GROUP_SIZE > 32 ? 32 : 0)  // In another warp, so that the next job is taken meanwhile.

// Each job starts to load its share of the weights of a later step into the shared cache.
static inline void fetch_share(global const uchar *start, const uint bytes, const uint job, const uint jobs) {
#if HAS_COPY_ENGINE
    const uint share = (bytes / (16 * 32 * jobs) + 1) * 16, first = (job * 32 + get_local_id(0) % 32) * share;
    if (first < bytes && (ulong)start % 16 == 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + first), "r"(min(share, bytes - first)));
#endif
}

kernel __attribute__((reqd_work_group_size(JOB_GROUP_SIZE, 1, 1)))
void resident(global uint *alarm, global ulong *tables, const uint start, const uint steps, const uint words,
              BUFFER_PARAMETERS) {
    local ulong table[TABLE_WORDS];
    local base_t bases[MOST_BUFFERS];
    local uint4 room[ROOM_BYTES / 16] __attribute__((aligned(128)));
    local uint taken, taken_step, taken_body;
    local const entry_t *const entries = (local const entry_t *)table;
    const uint item = get_local_id(0);
    job_t job = {0, 0, (local uchar *)room, (global uint *)(tables + start), alarm};

    uint number = 0, step = 0;
    if (item == 0) number = atomic_inc(job.counts + TAKEN);
    if (item == RELEASER) { NOTE_BUFFERS }
    for (uint word = item; word < words; word += JOB_GROUP_SIZE) table[word] = tables[start + HEAD_WORDS + word];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (;;) {
        if (item == 0) {
            while (step < steps && number >= entries[step].end) step++;
            taken = number, taken_step = step, taken_body = NO_BODY;
            if (step < steps) {
                job.awaited = entries[step].awaited;
                if (entries[step].awaits_itself || await_jobs(job)) taken_body = entries[step].body;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        const uint body = taken_body;
        if (body == NO_BODY) break;

        local const entry_t *const entry = entries + taken_step;
        const uint own = taken - entry->first, jobs = entry->end - entry->first, groups = entry->groups;
        if (item >= JOB_GROUP_SIZE - 64) {
            const uint n = item / 32 % 2;
            const ulong ahead = entry->ahead[n];
            if (entry->bytes_ahead[n]) fetch_share((global uchar *)BASE_OF(ahead) + START_OF(ahead), entry->bytes_ahead[n], own, jobs);
        }
        job.awaited = entry->awaited, job.group = own;
        do {
            RUN_BODY(body, job, bases, table + entry->pointers, table + entry->numbers)
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        } while ((job.group += jobs) < groups);

        if (item == RELEASER) count_as_done(job.counts);
        if (item == 0) number = atomic_inc(job.counts + TAKEN);
    }
}
