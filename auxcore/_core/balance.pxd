# Gives a faster core a larger part of each wide layer.
#
# Cores differ by design, or while another program shares one, and a team waits for its slowest. No result depends on
# where a layer is cut, so each step is cut by how fast the threads were in the last few. A thread's effort is the time
# that it would have taken to do all of the passes whose cuts can move.

from libc.math cimport INFINITY

from auxcore._core.engine cimport aux_span
from auxcore._core.job cimport WHOLE, Worker
from auxcore._core.relay cimport axis_cut, span_of
from auxcore._core.team cimport wall_seconds

cdef enum:
    STOPS_A_THREAD = 4  # places where a cut may fall; with fewer, the least move would overshoot
    MOST_SLOWDOWN = STOPS_A_THREAD - 1  # that the cuts follow, so every thread keeps a part to be timed on
    UNEVEN_PERCENT = 8  # a smaller difference is not worth moving weights between caches
    # In multiplications of a forward pass:
    LEAST_WORK = 10_000_000  # of a step that repays passing the efforts between cores
    WORK_TO_REMEMBER = 200_000_000  # a few milliseconds, since a core's load changes that fast


cdef inline double balance(Worker *me, axis_cut *cut, int groups) noexcept nogil:
    """Lets a cut between all threads move, by whole groups if any. Returns the whole over this thread's part, or 0."""
    cdef int stops = groups or (cut.count + cut.grain - 1) // cut.grain
    if me.job.split != WHOLE or not 1 < me.team.size == cut.parts <= stops // STOPS_A_THREAD:
        return 0
    if me.job.work < LEAST_WORK and not me.job.timings_are_made_up:
        return 0
    me.can_balance, cut.stops = True, stops
    cut.marks = me.marks if me.is_uneven else NULL
    cdef aux_span own = span_of(cut[0], me.team.index)
    return <double>cut.count / max(cut.grain, own.end - own.begin)


cdef inline double effort_clock(double scale) noexcept nogil:
    return scale * wall_seconds() if scale else 0


cdef inline void publish_effort(Worker *me) noexcept nogil:
    """Blends a step into this thread's running mean. The team must have met since mark_parts, and meet again."""
    cdef double *mean = me.job.efforts + me.team.index * me.job.effort_stride
    cdef double weight = me.job.work / (me.job.work + WORK_TO_REMEMBER) if mean[0] else 1
    if me.job.timings_are_made_up:
        mean[0] = 1 + ((me.step.draw.step + 1) * (me.team.index + 1)) % 7  # each thread is sometimes the slowest
    else:
        mean[0] += weight * (me.effort - mean[0])
    me.effort = 0


cdef inline bint mark_parts(Worker *me) noexcept nogil:
    """Every thread works out the same marks. Returns whether its plans are out of date."""
    cdef double effort, least = INFINITY, most = 0
    cdef bint was_uneven = me.is_uneven
    cdef int member
    for member in range(me.team.size):
        effort = me.job.efforts[member * me.job.effort_stride]
        least, most = min(least, effort), max(most, effort)
    me.is_uneven = least > 0 and 100 * (most - least) > UNEVEN_PERCENT * least
    for member in range(me.team.size if me.is_uneven else 0):
        effort = min(me.job.efforts[member * me.job.effort_stride], MOST_SLOWDOWN * least)
        me.marks[member + 1] = me.marks[member] + 1 / effort
    return was_uneven or me.is_uneven
