// From a work item to the point that it computes.

#define work_item() ((index_t)GROUP_NUMBER * (index_t)get_local_size(0) + (index_t)get_local_id(0))

// False if the number is past the last point, or its point lies in padding.
INLINE bool locate(const args_t args, index_t number, point_t *found) {
    const bool exists = number < POINTS;
    point_t at = origin();
    MOVE_TO_POINT(at, number)
    at.lanes = lanes_before(at.i[LANE_AXIS], LANE_END);
    *found = at;
    return exists & (IS_INSIDE(at));
}
