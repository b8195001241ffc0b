// Runs many small steps in one launch. A job is one or a few work-groups of a step.
//
// Work-groups take jobs from a counter, in the order of the steps, and a job waits only for jobs with lower numbers.
// Work-groups that are running have taken those, so the kernel ends however few of them the device runs at once.

// NVIDIA's warps run independently, so a second warp counts a job as done while the first waits for the next job.
#define RELEASER (HAS_PTX && JOB_GROUP_SIZE > 32 ? 32 : 0)

kernel __attribute__((reqd_work_group_size(JOB_GROUP_SIZE, 1, 1)))
void resident(global uint *alarm, global ulong *tables, const uint start, const uint steps, const uint words,
              BUFFER_PARAMETERS) {
    local ulong table[TABLE_WORDS];
    local base_t bases[MOST_BUFFERS];
    local uint4 room[ROOM_BYTES / 16] __attribute__((aligned(128)));
    local uint taken, taken_step;
    local const entry_t *const entries = (local const entry_t *)table;
    const uint item = get_local_id(0);
    job_t job = {0, 0, (local uchar *)room, (global uint *)(tables + start), alarm};

    uint number = 0, step = 0;
    if (item == 0) number = atomic_inc(job.counts + TAKEN);
    _Pragma("unroll 4") for (uint word = item; word < words; word += JOB_GROUP_SIZE)
        table[word] = tables[start + HEAD_WORDS + word];
    NOTE_BUFFERS(item)
    barrier(CLK_LOCAL_MEM_FENCE);

    for (;;) {
        if (item == 0) {
            while (step < steps && number >= entries[step].end) step++;
            if (step < steps && !entries[step].awaits_itself) {
                job.awaited = entries[step].awaited;
                if (!await_jobs(job)) step = steps;
            }
            taken = number, taken_step = step;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (taken_step == steps) break;

        local const entry_t *const entry = entries + taken_step;
        job.awaited = entry->awaited, job.group = taken - entry->first;
        do {
            RUN_BODY(entry->body, job, bases, table + entry->pointers, table + entry->numbers)
            job.group += entry->end - entry->first;
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        } while (job.group < entry->groups);

        if (item == RELEASER) count_as_done(job.counts);
        if (item == 0) number = atomic_inc(job.counts + TAKEN);
    }
}
