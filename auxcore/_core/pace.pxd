cdef class Pace:
    cdef readonly int threads
    cdef readonly double seconds
    cdef int most, best
    cdef bint fixed, go_up, is_warm
    cdef double best_cost, trial_after, elapsed, work
    cpdef void allow(self, int most, bint fixed) noexcept
    cpdef void record(self, double seconds, double work) noexcept
