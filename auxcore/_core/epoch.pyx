"""Owns one batch's workspace and runs the steps of an epoch on a team of threads."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport parallel, threadid
from libc.math cimport pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from auxcore._core cimport runtime
from auxcore._core.engine cimport *
from auxcore._core.matrix cimport Matrix, address, aligned_zeros
from auxcore._core.model cimport Model
from auxcore._core.pace cimport Pace
from auxcore._core.step cimport FORWARD_ROWS, Job, Stage, Step, catch_up, train_step
from auxcore._core.targets cimport Targets
from auxcore._core.team cimport join_team, team_slot, team_wait, thread_seconds, wall_seconds

MAX_BATCH_CELLS = 2**30

cdef double WORTH_A_THREAD = 4e5  # multiplications in a forward pass
cdef double MOST_POSTPONED = 1e9  # updates of one weight; Ctrl-C waits while a run replays them
cdef double WORTH_A_LOOK_AT_THE_CLOCK = 1e6


cdef class EpochRunner:
    """Trains `model`'s parameters in place. `update` is (optimizer code, beta1, beta2, epsilon, nesterov, decay)."""

    cdef Job job
    cdef Step template
    cdef aux_update update
    cdef Pace pace
    cdef double weight_decay, average_decay, work
    cdef int batch_size
    cdef size_t scratch_size
    cdef int scratch_threads
    cdef object held, scratch, slots, row_loss, variance_loss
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
        self.work = model.multiplications * (batch_size + 16)  # the update costs about as much as that many rows
        self.pace = Pace()
        self.job.model, self.job.input, self.job.loss = &model.view, X.view, targets.view
        self.job.sample_weight, self.job.max_norm = <float *>address(sample_weight), max_norm
        self.job.marginalize = marginalize and model.view.variance_ratio != NULL
        self.template.draw.random, self.template.draw.seed = True, seed
        self.template.draw.mean_dropout_at = model.view.n_layers - 1 if self.job.marginalize else -1
        cdef aux_update *u = &self.update
        u.kind, u.beta1, u.beta2, u.epsilon, u.nesterov, self.weight_decay = update
        self.allocate(model, <float *>address(state), <float *>address(average))

    cdef void *own(self, size_t count, object dtype) except NULL:
        array = aligned_zeros(count, dtype)
        self.held.append(array)
        return address(array)

    cdef int allocate(self, Model model, float *state, float *average) except -1:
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
            stage.weights, stage.input = <float *>layer.weights, below
            stage.state = state + offset * aux_state_slots(self.update.kind)
            stage.average = average + offset if average else NULL
            stage.output = aux_block(memory, aux_stride(layer.units))
            stage.delta = aux_block(aux_row(stage.output, rows), stage.output.stride)
            below.dense, memory = stage.output, aux_row(stage.delta, rows)
            if layer.activation == AUX_RELU and l < view.n_layers - 1:
                stage.relu_gain = self.dropout_gain(layer, l + 1 == self.template.draw.mean_dropout_at)
        if self.job.loss.kind >= AUX_SOFTMAX_ENTROPY:
            self.job.stages[view.n_layers - 1].delta = below.dense
        # Max-norm and averaging read every weight at every step, so then nothing can be postponed.
        cdef int inputs = view.layers[0].inputs, units = view.layers[0].units
        cdef bint may_postpone = not (self.job.max_norm or average or self.update.kind == AUX_STORE_GRADIENT)
        if may_postpone and aux_streams_weights(inputs, units):
            self.job.stages[0].missed = <int32_t *>self.own(<size_t>(inputs + 1) * (units // AUX_PANEL + 1), np.int32)

        self.row_loss, self.variance_loss = aligned_zeros(rows, np.float64), aligned_zeros(layer.inputs, np.float64)
        self.job.row_loss = <double *>address(self.row_loss)
        self.job.variance_loss = <double *>address(self.variance_loss)
        self.job.row_weight = <float *>self.own(rows, np.float32)
        self.scratch_size = max(aux_forward_scratch(min(rows, FORWARD_ROWS), widest), aux_backward_scratch(rows))
        return 0

    cdef const float *dropout_gain(self, const aux_layer *layer, bint marginalized) except NULL:
        """The factor that a layer's dropout puts on each unit that it keeps."""
        cdef float *gain = <float *>self.own(aux_padded(layer.units), np.float32)
        cdef const float *factor
        cdef int unit, place
        for unit in range(layer.units):
            gain[unit] = 1
            for place in range(layer.noise.count):
                factor = layer.noise.noises[place].mean_gain if marginalized else layer.noise.noises[place].weight
                if layer.noise.noises[place].kind == AUX_DROPOUT and factor:
                    gain[unit] *= factor[unit]
        return gain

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
        cdef int i
        cdef double total = 0
        while self.next_batch < end:
            self.pace.allow(runtime.threads_for(self.work / WORTH_A_THREAD, n_threads), runtime.threads_are_forced())
            self.run_team(end, self.pace.threads, self.pace.seconds)
            PyErr_CheckSignals()
        for i in range(rows):
            total, self.job.row_loss[i] = total + rows * self.job.row_loss[i], 0
        for i in range(self.job.model.layers[self.job.model.n_layers - 1].inputs if self.job.marginalize else 0):
            total, self.job.variance_loss[i] = total + self.job.variance_loss[i], 0
        return total

    cdef int run_team(self, int64_t end, int threads, double seconds) except -1:
        """Runs batches up to `end`, or for about `seconds`."""
        if threads > self.scratch_threads:
            self.scratch, self.scratch_threads = aligned_zeros(threads * self.scratch_size), threads
            self.slots = aligned_zeros(threads * sizeof(team_slot), np.uint8)
        cdef team_slot *slots = <team_slot *>memset(address(self.slots), 0, threads * sizeof(team_slot))
        cdef float *scratch = <float *>address(self.scratch)
        cdef double[::1] worked = np.full(threads, np.inf)
        cdef double start = wall_seconds()
        cdef const aux_layer *first = self.job.model.layers
        if self.job.stages[0].missed:
            end = min(end, self.next_batch + 1 + <int64_t>(MOST_POSTPONED / first.inputs / first.units))
        self.stop_before = end
        with nogil, parallel(num_threads=threads):
            worked[threadid()] = self.work_as(join_team(slots, NULL), scratch, start + seconds)
        runtime.report_stall(threads, wall_seconds() - start, min(worked))
        rows_done = min(self.n_rows, self.stop_before * self.batch_size) - self.next_batch * self.batch_size
        self.pace.record(wall_seconds() - start, rows_done)
        self.steps_taken += self.stop_before - self.next_batch
        self.next_batch = self.stop_before
        return 0

    cdef double work_as(self, aux_team me, float *scratch, double deadline) noexcept nogil:
        """Returns the CPU time that this thread got."""
        cdef double cpu_start = thread_seconds()
        cdef uint64_t mode = runtime.flush_denormals()
        cdef int64_t batch = self.next_batch, between_looks = 1 + <int64_t>(WORTH_A_LOOK_AT_THE_CLOCK / self.work)
        cdef Step step = self.template
        while batch < self.stop_before:
            step.selection = aux_selection(self.order, batch * self.batch_size)
            step.rows = min(self.batch_size, self.n_rows - step.selection.first)
            step.draw.step = self.steps_taken + (batch - self.next_batch)
            step.draw.levels, step.update = self.levels + batch * self.levels_stride, self.updates + batch
            # Early on the average forgets fast, so that it never holds the initial weights.
            step.average_mix = max(1 - self.average_decay, 10 / (<double>step.draw.step + 10))
            train_step(&self.job, &step, &me, scratch + me.index * self.scratch_size)
            batch += 1
            # Between a barrier inside the step and the one below, no other thread reads stop_before.
            if me.index == 0 and (me.size > 1 or batch % between_looks == 0) and wall_seconds() > deadline:
                self.stop_before = batch
            team_wait(&me)
        if self.job.stages[0].missed:
            step.update += 1
            catch_up(&self.job, &step, &me, True)
        runtime.restore_denormals(mode)
        return thread_seconds() - cpu_start

    cdef aux_update update_for(self, double count, double rate) noexcept:
        cdef aux_update update = self.update
        cdef double correction
        update.keep = 1 - rate * self.weight_decay
        if update.kind == AUX_ADAM:
            correction = sqrt(1 - pow(update.beta2, count))
            rate *= correction / (1 - pow(update.beta1, count))
            update.epsilon *= correction
        update.rate = rate
        return update


def shuffled(const int64_t[::1] rows, uint64_t seed, uint64_t epoch):
    """Fisher-Yates on SplitMix64. NumPy's shuffle would take a tenth of a small network's epoch."""
    cdef int64_t[::1] order = np.empty(rows.shape[0], np.int64)
    cdef uint64_t state = mixed(mixed(seed) + epoch)
    cdef int64_t i, j
    for i in range(rows.shape[0]):
        state += 0x9E3779B97F4A7C15ULL
        j = <int64_t>(<int64_t>(mixed(state) >> 12) * 2.0**-52 * (i + 1))
        order[i] = order[j]
        order[j] = rows[i]
    return order.base


cdef inline uint64_t mixed(uint64_t x) noexcept:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31
