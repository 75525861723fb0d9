"""Finds the fastest team size while training runs.

It depends on what no model of the work knows: other processes, and how far apart the cores are. No result depends on
the team size, so now and then a short stretch of steps simply tries another one.
"""

cdef double LONGEST_RUN = 0.1  # seconds between looks for Ctrl-C
cdef double TRIAL = 0.001
cdef double WORK_BETWEEN_TRIALS = 32  # a trial takes a whole step, however long that is
cdef double PAYBACK = 150  # a trial that lost time is followed by this many times as long without one


cdef class Pace:
    """The next run should use `threads` threads for about `seconds`."""

    cpdef void allow(self, int most, bint fixed) noexcept:
        if most != self.most or fixed != self.fixed:
            self.threads = self.best = self.most = most
            self.fixed, self.is_warm, self.elapsed, self.work, self.trial_after = fixed, False, 0, 0, 10 * TRIAL
            self.seconds = LONGEST_RUN if fixed or most == 1 else self.trial_after

    cpdef void record(self, double seconds, double work) noexcept:
        """Takes note of a run that did `work`, in steps or rows, and which the end of an epoch may have cut short."""
        if self.fixed or self.most == 1:
            return
        if not self.is_warm:  # the first run also starts the threads and maps the memory
            self.is_warm = True
            return
        self.elapsed += seconds
        self.work += work
        cdef double cost = self.elapsed / self.work
        if self.threads != self.best:
            if self.elapsed < TRIAL:
                return
            self.trial_after = 10 * TRIAL + PAYBACK * max(0, cost - self.best_cost) * self.work
            if cost < 0.95 * self.best_cost:
                self.best = self.threads
            else:
                self.threads, self.go_up = self.best, not self.go_up
            self.best_cost, self.elapsed, self.work = min(cost, self.best_cost), 0, 0
        elif self.elapsed >= self.trial_after and self.work >= WORK_BETWEEN_TRIALS:
            self.go_up = self.best == 1 or (self.go_up and self.best < self.most)
            self.threads = min(self.most, 2 * self.best) if self.go_up else (self.best + 1) // 2
            self.best_cost, self.elapsed, self.work = cost, 0, 0
        cdef double until_trial = max(self.trial_after - self.elapsed, (WORK_BETWEEN_TRIALS - self.work) * cost)
        self.seconds = TRIAL if self.threads != self.best else min(LONGEST_RUN, until_trial)
