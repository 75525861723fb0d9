"""Owns one batch's workspace and runs the steps of an epoch on a team of threads."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport parallel, threadid
from libc.math cimport pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t

from auxcore._core cimport runtime
from auxcore._core.engine cimport *
from auxcore._core.matrix cimport Matrix, address, aligned_zeros
from auxcore._core.model cimport Model
from auxcore._core.step cimport FORWARD_ROWS, Job, Stage, Step, train_step
from auxcore._core.targets cimport Targets
from auxcore._core.team cimport omp_get_num_threads, team_member, team_slot, team_wait, thread_seconds, wall_seconds

MAX_BATCH_CELLS = 2**30

cdef double WORTH_A_THREAD = 4e5  # multiplications in a forward pass
cdef double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.05


cdef class EpochRunner:
    """Trains `model`'s parameters in place. `update` is (optimizer code, beta1, beta2, epsilon, nesterov, decay)."""

    cdef Job job
    cdef Step template
    cdef double weight_decay, average_decay, work
    cdef int batch_size
    cdef size_t scratch_size
    cdef int scratch_threads
    cdef object held, scratch, row_loss, variance_loss
    cdef public uint64_t steps_taken

    # The epoch under way.
    cdef const int64_t *order
    cdef const double *rates
    cdef const float *levels
    cdef ptrdiff_t levels_stride
    cdef int64_t n_rows, next_batch, stop_before

    def __init__(self, Model model, Matrix X, Targets targets, sample_weight, int batch_size, uint64_t seed,
                 uint64_t steps_taken, update, state, idle, bint marginalize=False, float max_norm=0, average=None,
                 double average_decay=0):
        model.check_columns(X)
        self.held = [model, X, targets, sample_weight, state, idle, average]
        self.batch_size, self.steps_taken, self.average_decay = batch_size, steps_taken, average_decay
        self.work = model.multiplications * (batch_size + 16)  # the update costs about as much as that many rows
        self.job.model, self.job.input, self.job.loss = &model.view, X.view, targets.view
        self.job.sample_weight, self.job.max_norm = <float *>address(sample_weight), max_norm
        self.job.marginalize = marginalize and model.view.variance_ratio != NULL
        self.template.draw.random, self.template.draw.seed = True, seed
        self.template.draw.mean_dropout_at = model.view.n_layers - 1 if self.job.marginalize else -1
        cdef aux_update *u = &self.template.update
        u.kind, u.beta1, u.beta2, u.epsilon, u.nesterov, self.weight_decay = update
        self.allocate(model, <float *>address(state), <int32_t *>address(idle), <float *>address(average))

    cdef void *own(self, size_t count, object dtype) except NULL:
        array = aligned_zeros(count, dtype)
        self.held.append(array)
        return address(array)

    cdef int allocate(self, Model model, float *state, int32_t *idle, float *average) except -1:
        cdef const aux_model *view = &model.view
        cdef int l, rows = self.batch_size, widest = 0
        cdef size_t input_size = aux_input_size(view, &self.job.input, True, rows), offset
        cdef size_t floats = input_size, longest = input_size // rows
        for l in range(view.n_layers):
            widest = max(widest, view.layers[l].units)
            floats += 2 * rows * aux_stride(view.layers[l].units)
        if rows * max(longest, <size_t>widest) > MAX_BATCH_CELLS:
            raise ValueError(f"A batch of {rows} rows is too large for this network: rows times the widest layer "
                             f"may be {MAX_BATCH_CELLS:,} at most. Lower batch_size.")
        cdef float *memory = <float *>self.own(floats, np.float32)
        cdef aux_batch below = aux_input_batch(view, &self.job.input, True, rows, memory)
        if below.dense.data:
            widest = max(widest, view.layers[0].inputs)
        memory += input_size

        self.job.stages = <Stage *>self.own(view.n_layers * sizeof(Stage), np.uint8)
        cdef Stage *stage
        cdef const aux_layer *layer = view.layers
        for l in range(view.n_layers):
            stage, layer = &self.job.stages[l], &view.layers[l]
            offset = layer.weights - view.layers[0].weights
            stage.weights, stage.idle, stage.input = <float *>layer.weights, idle, below
            stage.state = state + offset * aux_state_slots(self.template.update.kind)
            stage.average = average + offset if average else NULL
            stage.output = aux_block(memory, aux_stride(layer.units))
            stage.delta = aux_block(aux_row(stage.output, rows), stage.output.stride)
            below.dense, memory = stage.output, aux_row(stage.delta, rows)
            idle += <size_t>(layer.inputs + 1) * ((layer.units + AUX_PANEL - 1) // AUX_PANEL)

        self.row_loss, self.variance_loss = aligned_zeros(rows, np.float64), aligned_zeros(layer.inputs, np.float64)
        self.job.row_loss, self.job.variance_loss = <double *>address(self.row_loss), <double *>address(self.variance_loss)
        self.job.row_weight = <float *>self.own(rows, np.float32)
        self.scratch_size = max(aux_forward_scratch(min(rows, FORWARD_ROWS), widest), aux_backward_scratch(rows))
        return 0

    def run(self, const int64_t[::1] order, const double[::1] rates, const float[:, ::1] levels, n_threads):
        """Takes a step for each batch of `order` and returns the mean loss.

        `rates` has an entry for each step; `levels` has a row for each, or one for all.
        """
        cdef int64_t batches = (order.shape[0] + self.batch_size - 1) // self.batch_size
        if rates.shape[0] != batches or levels.shape[0] not in (1, batches):
            raise ValueError("The schedules do not match the epoch.")
        self.order, self.n_rows, self.rates, self.levels = &order[0], order.shape[0], &rates[0], &levels[0, 0]
        self.levels_stride = levels.shape[1] if levels.shape[0] > 1 else 0
        self.job.kernels, self.job.tiles = runtime.kernels(), runtime.tiles()
        self.next_batch = 0
        # The last batch may be short, and row_loss is divided by the batch's size.
        total = self.run_until(self.n_rows // self.batch_size, self.batch_size, n_threads)
        return (total + self.run_until(batches, self.n_rows % self.batch_size, n_threads)) / self.n_rows

    cdef double run_until(self, int64_t end, int rows, object n_threads) except? -1:
        """Runs batches of `rows` rows and returns the sum of their rows' losses."""
        cdef int threads, i
        cdef double total = 0
        while self.next_batch < end:
            threads = runtime.threads_for(self.work / WORTH_A_THREAD, n_threads)
            if threads > self.scratch_threads:
                self.scratch, self.scratch_threads = aligned_zeros(threads * self.scratch_size), threads
            self.run_team(end, threads)
            PyErr_CheckSignals()
        for i in range(rows):
            total, self.job.row_loss[i] = total + rows * self.job.row_loss[i], 0
        for i in range(self.job.model.layers[self.job.model.n_layers - 1].inputs if self.job.marginalize else 0):
            total, self.job.variance_loss[i] = total + self.job.variance_loss[i], 0
        return total

    cdef int run_team(self, int64_t end, int threads) except -1:
        """Runs batches up to `end`, or until it is time to look for Ctrl-C."""
        slot_memory = aligned_zeros(threads * sizeof(team_slot), np.uint8)
        cdef team_slot *slots = <team_slot *>address(slot_memory)
        cdef double[::1] cpu_seconds = np.full(threads, np.inf)
        cdef float *scratch = <float *>address(self.scratch)
        cdef double start = wall_seconds(), elapsed
        self.stop_before = end
        with nogil, parallel(num_threads=threads):
            self.work_as(team_member(threadid(), omp_get_num_threads(), slots), scratch, start, &cpu_seconds[0])
        self.steps_taken += self.stop_before - self.next_batch
        self.next_batch = self.stop_before
        elapsed = wall_seconds() - start
        if threads > 1 and elapsed > SECONDS_BETWEEN_SIGNAL_CHECKS / 5:
            runtime.report_crowding(threads, min(cpu_seconds) / elapsed)
        return 0

    cdef void work_as(self, team_member me, float *scratch, double start, double *cpu_seconds) noexcept nogil:
        cdef uint64_t mode = runtime.flush_denormals()
        cdef double cpu_start = thread_seconds()
        cdef int64_t batch = self.next_batch
        cdef Step step
        while batch < self.stop_before:
            step = self.step_for(batch)
            train_step(&self.job, &step, me, scratch + me.index * self.scratch_size)
            batch += 1
            # Between a barrier inside the step and the one below, no other thread reads stop_before.
            if me.index == 0 and wall_seconds() - start > SECONDS_BETWEEN_SIGNAL_CHECKS:
                self.stop_before = batch
            team_wait(me)
        cpu_seconds[me.index] = thread_seconds() - cpu_start
        runtime.restore_denormals(mode)

    cdef Step step_for(self, int64_t batch) noexcept nogil:
        cdef Step step = self.template
        step.selection = aux_selection(self.order, batch * self.batch_size)
        step.rows = min(self.batch_size, self.n_rows - step.selection.first)
        step.draw.step = self.steps_taken + (batch - self.next_batch)
        step.draw.levels = self.levels + batch * self.levels_stride
        cdef double rate = self.rates[batch], count = step.draw.step + 1, correction
        step.update.keep = 1 - rate * self.weight_decay
        if step.update.kind == AUX_ADAM:
            correction = sqrt(1 - pow(step.update.beta2, count))
            rate *= correction / (1 - pow(step.update.beta1, count))
            step.update.epsilon *= correction
        step.update.rate = rate
        # Early on the average forgets fast, so that it never holds the initial weights.
        step.average_mix = max(1 - self.average_decay, 10 / (count + 9))
        return step
