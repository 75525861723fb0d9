"""Runs the steps of an epoch on a team of threads."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport parallel
from libc.math cimport INFINITY, pow, sqrt
from libc.stdint cimport int64_t, uint64_t

from auxcore._core cimport runtime
from auxcore._core.balance cimport mark_parts, publish_effort
from auxcore._core.engine cimport *
from auxcore._core.job cimport BY_PANELS, BY_SLICES, WHOLE, Job, LayerPlan, Step, Worker
from auxcore._core.matrix cimport Matrix, address
from auxcore._core.model cimport Model
from auxcore._core.next_batch cimport batch_fetcher, fetcher_of, only_rows
from auxcore._core.pace cimport Pace
from auxcore._core.panels cimport move_own_weights, plan_step_by_panels, train_step_by_panels
from auxcore._core.plan cimport plan_layers, plan_step
from auxcore._core.slices cimport train_step_by_slices
from auxcore._core.step cimport catch_up, limit_norms, read_batch, train_step
from auxcore._core.targets cimport Targets
from auxcore._core.team cimport join_team, meets_quickly, team_slot, team_wait, thread_seconds, wall_seconds
from auxcore._core.workspace cimport Workspace

cdef extern from * nogil:
    void __builtin_prefetch(const void *address)

cdef double WORTH_A_THREAD = 2e5  # multiplications in a forward pass
cdef double WORTH_A_THREAD_BY_PANELS = 5e4
cdef int STEPS_BETWEEN_MEETINGS = 16  # by panels, threads meet at the end of a step only to agree on stopping
cdef double MOST_POSTPONED = 1e9  # updates of one weight; Ctrl-C waits while a run replays them
cdef double WORTH_A_LOOK_AT_THE_CLOCK = 1e6
cdef double WORTH_TIMING_A_MEETING = 1e7  # in a run of steps


cdef inline double share_seen(double decay, double steps) noexcept:
    """1 - decay ** steps. A power too small to matter is not worked out: its underflow is slow."""
    return 1 if steps * (1 - decay) > 40 else 1 - pow(decay, steps)


cdef class EpochRunner:
    """Trains `model`'s parameters in place. `update` is (optimizer code, beta1, beta2, epsilon, nesterov, decay)."""

    cdef Workspace workspace
    cdef Job *job
    cdef Step template
    cdef batch_fetcher fetcher
    cdef aux_update update
    cdef Pace pace
    cdef double weight_decay, average_decay, steps_a_second
    cdef int batch_size, largest_close_team, made_up_turn
    cdef object held
    cdef public uint64_t steps_taken

    # The epoch under way.
    cdef const int64_t *order
    cdef aux_update *updates
    cdef const float *levels
    cdef ptrdiff_t levels_stride
    cdef int64_t n_rows, next_batch, stop_before

    def __init__(self, Model model, Matrix X, Targets targets, sample_weight, int batch_size, uint64_t seed,
                 uint64_t steps_taken, update, state, bint marginalize=False, float max_norm=0, average=None,
                 double average_decay=0):
        model.check_columns(X)
        self.held = [model, X, targets, sample_weight, state, average]
        self.batch_size, self.steps_taken, self.average_decay = batch_size, steps_taken, average_decay
        self.pace, self.workspace = Pace(), Workspace()
        self.job = &self.workspace.job
        self.job.work = model.multiplications * (batch_size + 16)  # the update costs about as much as that many rows
        self.job.model, self.job.input, self.job.loss = &model.view, X.view, targets.view
        self.fetcher = fetcher_of(&X.view, X.n_rows, X.n_columns, &targets.view)
        self.job.sample_weight, self.job.max_norm = <float *>address(sample_weight), max_norm
        self.job.marginalize = marginalize and model.view.variance_ratio != NULL
        self.template.draw.random, self.template.draw.seed = True, seed
        self.template.draw.mean_dropout_at = model.view.n_layers - 1 if self.job.marginalize else -1
        cdef aux_update *u = &self.update
        u.kind, u.beta1, u.beta2, u.epsilon, u.nesterov, self.weight_decay = update
        self.workspace.allocate(batch_size, batch_size * X.entries_a_row, <size_t>model.multiplications, u.kind,
                                <float *>address(state), <float *>address(average))

    @property
    def split(self):
        """How threads share a step."""
        return ("whole", "slices", "panels")[<int>self.job.split]

    @property
    def groups(self):
        """Each layer's numbers of groups: of inputs, and of panels."""
        cdef int l, layers = self.job.model.n_layers
        return [(self.job.stages[l].input_groups, self.job.stages[l].panel_groups) for l in range(layers)]

    def run(self, const int64_t[::1] order, const double[::1] rates, const float[:, ::1] levels, n_threads):
        """Takes a step for each batch of `order` and returns the mean loss.

        `rates` has an entry for each step; `levels` has a row for each, or one for all.
        """
        cdef int64_t batch, batches = (order.shape[0] + self.batch_size - 1) // self.batch_size
        if rates.shape[0] != batches or levels.shape[0] not in (1, batches):
            raise ValueError("The schedules do not match the epoch.")
        updates = np.empty((batches + 1) * sizeof(aux_update), np.uint8)
        self.order, self.n_rows, self.levels = &order[0], order.shape[0], &levels[0, 0]
        self.updates = <aux_update *>address(updates)
        for batch in range(batches):
            self.updates[batch] = self.update_for(self.steps_taken + batch + 1, rates[batch])
        self.updates[batches] = self.update  # the last catch-up replays what came before it
        self.levels_stride = levels.shape[1] if levels.shape[0] > 1 else 0
        self.job.kernels, self.job.tiles = runtime.kernels(), runtime.tiles()
        self.next_batch = 0
        # The last batch may be short, and row_loss is divided by the batch's size.
        total = self.run_until(self.n_rows // self.batch_size, self.batch_size, n_threads)
        return (total + self.run_until(batches, self.n_rows % self.batch_size, n_threads)) / self.n_rows

    cdef double run_until(self, int64_t end, int rows, object n_threads) except? -1:
        """Runs batches of `rows` rows and returns the sum of their rows' losses."""
        cdef double worthwhile = max(self.job.parts, self.job.work / WORTH_A_THREAD)
        if self.job.split == BY_PANELS:
            worthwhile = min(self.job.parts, self.job.work / WORTH_A_THREAD_BY_PANELS)
        self.template.rows = self.template.batch_rows = rows
        while self.next_batch < end:
            self.pace.allow(runtime.threads_for(worthwhile, n_threads), runtime.threads_are_forced())
            self.run_team(end, self.pace.threads, self.pace.seconds)
            PyErr_CheckSignals()
        return self.workspace.take_loss(rows)

    cdef int run_team(self, int64_t end, int threads, double seconds) except -1:
        """Runs batches up to `end`, or for about `seconds`."""
        self.workspace.make_room_for(threads)
        cdef team_slot *slots = self.workspace.fresh_team_slots(threads)
        cdef double least_worked = INFINITY, start = wall_seconds()
        cdef int member
        cdef const aux_layer *first = self.job.model.layers
        if self.job.stages[0].missed:
            end = min(end, self.next_batch + 1 + <int64_t>(MOST_POSTPONED / first.inputs / first.units))
        elif self.job.foreseen.uses:  # such a run cannot stop early, so its length is a guess
            end = min(end, self.next_batch + <int>min(1 + seconds * self.steps_a_second, <int>AUX_MOST_FORESEEN_STEPS))
            self.job.foreseen.updates, self.job.foreseen.steps = self.updates + self.next_batch, end - self.next_batch
            seconds = INFINITY
        self.stop_before = end
        self.job.cores_are_close = threads <= self.largest_close_team
        self.job.timings_are_made_up = runtime.timings_are_made_up()
        if self.job.timings_are_made_up:  # three turns, so that an epoch's long run and its short one each get both
            self.job.cores_are_close, self.made_up_turn = self.made_up_turn > 0, (self.made_up_turn + 1) % 3
        with nogil, parallel(num_threads=threads):
            self.work_as(join_team(slots, NULL), start + seconds)
        for member in range(threads):  # OpenMP may have started fewer
            least_worked = min(least_worked, slots[member].seconds_worked or INFINITY)
        seconds = wall_seconds() - start
        runtime.report_stall(threads, seconds, least_worked)
        rows_done = min(self.n_rows, self.stop_before * self.batch_size) - self.next_batch * self.batch_size
        self.pace.record(seconds, <double>rows_done / self.batch_size)
        self.steps_a_second = (self.stop_before - self.next_batch) / seconds
        self.steps_taken += self.stop_before - self.next_batch
        self.next_batch = self.stop_before
        return 0

    cdef void work_as(self, aux_team team, double deadline) noexcept nogil:
        cdef double cpu_start = thread_seconds()
        cdef uint64_t mode = runtime.flush_denormals()
        cdef int64_t batch = self.next_batch, between_looks = 1 + <int64_t>(WORTH_A_LOOK_AT_THE_CLOCK / self.job.work)
        cdef bint by_panels = self.job.split == BY_PANELS
        cdef Worker me
        cdef Step *step = &me.step
        self.workspace.equip(&me, team)
        me.step, me.fetcher = self.template, self.fetcher
        if by_panels:
            move_own_weights(self.job, &team, self.workspace.slots, False)
            plan_step_by_panels(&me)
        elif self.job.split == WHOLE:
            mark_parts(&me)
            plan_step(&me)
        if self.job.foreseen.uses:
            self.foresee_run(&me)
        while batch < self.stop_before:
            self.turn_to(step, batch)
            self.prepare_fetches(&me, batch + 1)
            if self.job.split == BY_SLICES:
                train_step_by_slices(&me)
            elif by_panels:
                train_step_by_panels(&me)
            else:
                train_step(&me)
            if self.job.max_norm:
                limit_norms(self.job, step, &team)
            elif by_panels and (batch + 1) % STEPS_BETWEEN_MEETINGS:
                batch += 1
                continue
            batch += 1
            # Between a barrier inside the step and the one below, no other thread reads stop_before.
            if team.index == 0 and (team.size > 1 or by_panels or batch % between_looks == 0):
                if wall_seconds() > deadline:
                    self.stop_before = batch
            if me.can_balance:
                publish_effort(&me)
            team_wait(&team)
            if me.can_balance and mark_parts(&me):
                plan_layers(&me)
        if by_panels:
            move_own_weights(self.job, &team, self.workspace.slots, True)
        if self.job.stages[0].missed:
            step.update += 1
            catch_up(&me, True)
        if team.size > 1 and not by_panels and (batch - self.next_batch) * self.job.work > WORTH_TIMING_A_MEETING:
            self.time_meetings(&team)
        runtime.restore_denormals(mode)
        (<team_slot *>team.slots)[team.index].seconds_worked = thread_seconds() - cpu_start

    cdef void time_meetings(self, const aux_team *team) noexcept nogil:
        """For later runs. No result depends on the answer."""
        cdef bint is_quick = meets_quickly(team)
        cdef int known = self.largest_close_team
        if team.index == 0:
            self.largest_close_team = max(known, team.size) if is_quick else min(known, team.size - 1)

    cdef inline void turn_to(self, Step *step, int64_t batch) noexcept nogil:
        step.selection = aux_selection(self.order, batch * self.batch_size)
        step.draw.step = self.steps_taken + (batch - self.next_batch)
        step.draw.levels, step.update = self.levels + batch * self.levels_stride, self.updates + batch

    cdef void foresee_run(self, Worker *me) noexcept nogil:
        """See foreseen.h. A team shares its lists of sparse input."""
        cdef LayerPlan *first = me.plans
        cdef aux_span inputs = aux_share(first.backward.inputs, AUX_PAD, me.team.index, me.team.size)
        cdef int64_t batch
        for batch in range(self.next_batch, self.stop_before):
            self.turn_to(&me.step, batch)
            read_batch(me)
            team_wait(&me.team)
            first.backward.update = me.step.update
            me.job.kernels.foresee(&first.backward, inputs)
            team_wait(&me.team)
        me.job.kernels.go_to_first_uses(&first.backward, first.updated_inputs, first.updated_units)
        team_wait(&me.team)

    cdef inline void prepare_fetches(self, Worker *me, int64_t batch) noexcept nogil:
        """Aims the fetcher at `batch`. By slices, each slice then picks its own rows."""
        cdef int64_t first = batch * self.batch_size, line
        me.fetcher.next = self.order + min(first, self.n_rows)
        me.fetcher.end = self.order + min(first + self.batch_size, self.n_rows)
        if self.job.split != BY_SLICES:
            me.fetcher = only_rows(me.fetcher, me.own_rows)
        if me.team.size > 1:  # one thread wrote the order and the constants, so they are in a distant cache
            __builtin_prefetch(self.updates + batch)
            first += self.batch_size
            for line in range(min(self.batch_size, self.n_rows - first, 256) // 8):
                __builtin_prefetch(self.order + first + 8 * line)

    cdef aux_update update_for(self, double count, double rate) noexcept:
        cdef aux_update update = self.update
        cdef double correction
        update.keep = 1 - rate * self.weight_decay
        # Early on the average forgets fast, so that it never holds the initial weights.
        update.mix = max(1 - self.average_decay, 10 / (count + 9))
        if update.kind == AUX_ADAM:
            correction = sqrt(share_seen(update.beta2, count))
            rate *= correction / share_seen(update.beta1, count)
            update.epsilon *= correction
        update.rate = rate
        return update
