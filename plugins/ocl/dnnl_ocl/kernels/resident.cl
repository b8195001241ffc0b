// Runs many small steps in one launch. A job is one or a few work-groups of a step.
//
// Work-groups take jobs from a counter, in the order of the steps, and a job waits only for jobs with lower numbers.
// Work-groups that are running have taken those, so the kernel ends however few of them the device runs at once.

#define RELEASER (JOB_GROUP_SIZE > 32 ? 32 : 0)  // In another warp than the work item that waits.

// Each job starts to load its share of the weights of a later step into the shared cache.
JOB_INLINE void fetch_share(global const uchar *start, const uint bytes, const uint job, const uint jobs) {
#if HAS_COPY_ENGINE
    const uint share = (bytes / (16 * 32 * jobs) + 1) * 16, first = (job * 32 + get_local_id(0) % 32) * share;
    if (first < bytes && (ulong)start % 16 == 0)
        asm volatile("{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
                     " cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, once; }"
                     ::"l"(start + first), "r"(min(share, bytes - first)));
#endif
}

kernel __attribute__((reqd_work_group_size(JOB_GROUP_SIZE, 1, 1)))
void resident(global uint *alarm, global ulong *tables, const uint start, const uint steps, const uint words,
              BUFFER_PARAMETERS) {
    local ulong table[TABLE_WORDS];
    local base_t bases[MOST_BUFFERS];
    local uint4 room[ROOM_BYTES / 16] __attribute__((aligned(128)));
    local uint taken, taken_step, may_run;
    local const entry_t *const entries = (local const entry_t *)table;
    const uint item = get_local_id(0);
    uint next = 0, step = 0;
    job_t job = {0, 0, &next, (local uchar *)room, &may_run, (global uint *)(tables + start), alarm};

    if (item == 0) next = atomic_inc(job.counts + TAKEN), may_run = true;
    _Pragma("unroll 4") for (uint word = item; word < words; word += JOB_GROUP_SIZE)
        table[word] = tables[start + HEAD_WORDS + word];
    NOTE_BUFFERS(item)
    barrier(CLK_LOCAL_MEM_FENCE);

    for (;;) {
        if (item == 0) {
            while (step < steps && next >= entries[step].end) step++;
            taken = next, taken_step = may_run ? step : steps;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (taken_step == steps) break;

        local const entry_t *const entry = entries + taken_step;
        job.awaited = entry->awaited, job.group = taken - entry->first, next = NO_JOB;
        if (item >= JOB_GROUP_SIZE - 64 && entry->bytes_ahead[item / 32 % 2]) {
            const ulong ahead = entry->ahead[item / 32 % 2];
            global const uchar *const first = (global uchar *)BASE_OF(ahead) + START_OF(ahead);
            fetch_share(first, entry->bytes_ahead[item / 32 % 2], job.group, entry->end - entry->first);
        }
        if (!entry->awaits_itself) {
            await_as_group(job);
            if (!may_run) break;
        }
        do {
            RUN_BODY(entry->body, job, bases, table + entry->pointers, table + entry->numbers)
            job.group += entry->end - entry->first;
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        } while (job.group < entry->groups);
        if (item == RELEASER) count_as_done(job.counts);
    }
}
