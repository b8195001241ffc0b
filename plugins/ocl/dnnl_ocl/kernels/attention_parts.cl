// Ends an attention whose keys were shared out among work-groups. The parts are merged in one order.

#define AT_ONCE 12

kernel void attention_parts(PARAMETERS) {
    args_t args = ARGUMENTS;
    point_t at;
    if (!locate(args, work_item(), &at)) return;
    READ_LENGTH(at);
    partial_t all = NO_KEYS;
    NO_UNROLL for (int first = 0; first < PARTS; first += AT_ONCE) {
        // Past the count it reads the last part again, since a load with a condition would wait for the one before.
        partial_t parts[AT_ONCE + 1];
        UNROLL for (int n = 0; n < AT_ONCE; n++) {
            point_t of_sums = at, of_peak = at;
            of_sums.i[4] = of_peak.i[4] = min((index_t)(first + n), (index_t)(PARTS - 1)), of_peak.i[3] = WIDTH;
            const floatv peak_and_total = parts_run(args, of_peak);
            const partial_t loaded = {peak_and_total.x, peak_and_total.y, parts_run(args, of_sums)}, none = NO_KEYS;
            parts[n] = first + n < PARTS ? loaded : none;
        }
        parts[AT_ONCE] = all;
        all = merged(parts, AT_ONCE + 1);
    }
    finish(args, at, all.sums * normalizer(args, all.total));
}
