// A team of TEAM work items takes a row in turns. If each member's share fits in KEPT vectors, the row is read once and
// stays in registers; if KEPT is 0, it is read three times.
//
// Vectors run along the row, or else across as many rows as they have lanes.

#define IS_ALONG_ROW (LANE_AXIS == AXIS)
#define STEP (IS_ALONG_ROW ? LANES : 1)
#define TEAMS (GROUP_SIZE / TEAM)
// Neighbouring work items must read neighbouring memory, so teams interleave when rows do.
#define MEMBER_DISTANCE (IS_ALONG_ROW ? 1 : TEAMS)

#if KEPT
#define FOR_EACH_TURN(turn) UNROLL for (int turn = 0; turn < KEPT; turn++)
#else
#define FOR_EACH_TURN(turn) for (index_t turn = 0; turn < CEIL_DIV(LENGTH, TEAM * STEP); turn++)
#endif

enum { MAXIMUM, TOTAL };

INLINE floatv combine(const int how, const floatv a, const floatv b) { return how == MAXIMUM ? fmax(a, b) : a + b; }

INLINE floatv across_lanes(const int how, const floatv x) {
    lanes_t parts = {x};
    UNROLL for (int width = LANES / 2; width > 0; width /= 2)
        UNROLL for (int lane = 0; lane < width; lane++) {
            const float a = parts.lane[lane], b = parts.lane[lane + width];
            parts.lane[lane] = how == MAXIMUM ? fmax(a, b) : a + b;
        }
    return parts.lane[0];
}

// What a member hands to its team: one number for its row, or one for each of its rows.
#if IS_ALONG_ROW
typedef float share_t;
#define SHARE_OF(x) ((lanes_t){x}).lane[0]
#else
typedef floatv share_t;
#define SHARE_OF(x) (x)
#endif

// The result for the whole row, in every member.
INLINE floatv across_row(const int how, floatv x, const int member, local share_t *shares) {
    if (IS_ALONG_ROW) x = across_lanes(how, x);
#if TEAM > 1
    local share_t *own = shares + get_local_id(0);
    *own = SHARE_OF(x);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int width = TEAM / 2; width > 0; width /= 2) {
        if (member < width) *own = SHARE_OF(combine(how, *own, own[width * MEMBER_DISTANCE]));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    x = own[-member * MEMBER_DISTANCE];
#endif
    return x;
}

// False if the member's turn falls past the end of the row.
INLINE bool locate_turn(const args_t args, const int member, const index_t turn, point_t *at) {
    at->i[AXIS] = (turn * TEAM + member) * STEP;
    if (IS_ALONG_ROW) at->lanes = lanes_before(at->i[AXIS], LENGTH);
    return at->i[AXIS] < LENGTH;
}

// What lies past the end of the row reads as -inf, which adds nothing.
INLINE floatv load_turn(const args_t args, point_t at, const int member, const index_t turn) {
    if (!locate_turn(args, member, turn, &at)) return -INFINITY;
    lanes_t x = {load_src(args, at)};
    if (IS_ALONG_ROW && at.lanes < LANES) {
        UNROLL for (int lane = 0; lane < LANES; lane++) x.lane[lane] = lane < at.lanes ? x.lane[lane] : -INFINITY;
    }
    return x.vector;
}

kernel WHOLE_GROUP void softmax(PARAMETERS) {
    const args_t args = ARGUMENTS;
#if TEAM > 1
    local share_t peaks[GROUP_SIZE], totals[GROUP_SIZE];
#else
    local share_t *const peaks = 0, *const totals = 0;
#endif
    const uint item = get_local_id(0);
    const int member = item / MEMBER_DISTANCE % TEAM, team = IS_ALONG_ROW ? item / TEAM : item % TEAMS;
    // A team without a row must still meet the barriers, so it reads nothing and goes along.
    point_t at;
    const bool has_row = locate(args, (index_t)get_group_id(0) * TEAMS + team, &at);
    if (TEAM == 1 && !has_row) return;
#define VALUE(turn) (has_row ? load_turn(args, at, member, turn) : (floatv)0)

    floatv kept[KEPT ? KEPT : 1], peak = -INFINITY;
    FOR_EACH_TURN(turn) {
        const floatv x = VALUE(turn);
        if (KEPT) kept[turn] = x;
        peak = fmax(peak, x);  // It drops NaN, which comes back through the total.
    }
    peak = across_row(MAXIMUM, peak, member, peaks);
    if (INF_AS_ZERO) peak = peak == -INFINITY ? (floatv)0 : peak;

    sum_t sum = empty_sum();
    FOR_EACH_TURN(turn) {
        const floatv shifted = (KEPT ? kept[turn] : VALUE(turn)) - peak, power = exp(shifted);
        if (KEPT) {
            kept[turn] = IS_LOG ? shifted : power;
            sum.total += power;
        } else {
            accumulate(&sum, power);
        }
    }
    const floatv total = across_row(TOTAL, sum.total, member, totals);
    const floatv log_total = log(total), scale = total == 0.0f ? (floatv)0 : 1.0f / total;

    FOR_EACH_TURN(turn) {
        if (!has_row || !locate_turn(args, member, turn, &at)) continue;
        const floatv x = KEPT ? kept[turn] : IS_LOG ? load_src(args, at) - peak : exp(load_src(args, at) - peak);
        finish(args, at, IS_LOG ? x - log_total : x * scale);
    }
}
