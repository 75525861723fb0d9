"""Owns the buffers that a training step works in."""

import numpy as np

from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memset

from auxcore._core.engine cimport *
from auxcore._core.job cimport BY_PANELS, BY_SLICES, FORWARD_ROWS, WHOLE
from auxcore._core.matrix cimport address, aligned_zeros
from auxcore._core.panels cimport plan_panels
from auxcore._core.plan cimport plan_groups
from auxcore._core.relay cimport MOST_RELAYED_THREADS, SHORT_GAP
from auxcore._core.slices cimport plan_slices

MAX_BATCH_CELLS = 2**30

cdef size_t LONG_GAP = 1 << 16  # SHORT_GAP's counterpart, after what is read by strides
cdef int MARKS_AT = 16  # a thread's own marks lie two cache lines after its effort, which all read
# Activations times the square of a team's size, which bounds its copies and boxes. Larger ones would miss the cache.
cdef double MOST_RELAYED_FLOATS = 1 << 22


cdef inline bint repays_foreseeing(const aux_layer *first, double batch_entries) noexcept:
    """Reading each batch twice costs by the entry. The gain grows with the width of the rows that lie idle."""
    return batch_entries <= first.inputs * min(2.0, 0.5 + first.units / 128.0)


cdef class Workspace:
    """The owner says in `job` what to train, and `allocate` and `make_room_for` fill in the rest."""

    def __init__(self):
        self.held = []

    cdef void *own(self, size_t count, object dtype=np.float32) except NULL:
        array = aligned_zeros(count, dtype)
        self.held.append(array)
        return address(array)

    cdef int allocate(self, int batch_size, double batch_entries, size_t weights, aux_optimizer optimizer, float *state,
                      float *average) except -1:
        cdef Job *job = &self.job
        cdef const aux_model *model = job.model
        cdef const aux_layer *layer
        cdef int l, layers = model.n_layers, widest = 0
        for l in range(layers):
            widest = max(widest, model.layers[l].units)
        cdef size_t longest = aux_input_size(model, &job.input, True, batch_size) // batch_size, offset
        if batch_size * max(longest, <size_t>widest) > MAX_BATCH_CELLS:
            raise ValueError(f"A batch of {batch_size} rows is too large for this network: rows times the widest layer "
                             f"may be {MAX_BATCH_CELLS:,} at most. Lower batch_size.")
        layer = &model.layers[layers - 1]
        job.loss.has_slope = job.loss.kind < AUX_SOFTMAX_ENTROPY and (
            layer.activation != AUX_IDENTITY or layer.noise.count > 0)
        self.weights, self.slots = weights, aux_state_slots(optimizer)
        job.split, job.parts, job.slice_rows = WHOLE, 1, batch_size
        plan_panels(job, batch_size)
        if job.split == WHOLE:
            plan_slices(job, batch_size, weights)
        job.stages = <Stage *>self.own(max(job.parts, MOST_RELAYED_THREADS) * layers * sizeof(Stage), np.uint8)
        for l in range(layers):
            layer = &model.layers[l]
            offset = layer.weights - model.layers[0].weights
            job.stages[l].layer = layer[0]
            job.stages[l].state = state + offset * self.slots
            job.stages[l].average = average + offset if average else NULL
            if layer.activation == AUX_RELU and l < layers - 1:
                job.stages[l].relu_gain = self.dropout_gain(layer, job.marginalize and l == layers - 2)

        cdef int inputs = model.layers[0].inputs, units = model.layers[0].units
        if job.split == WHOLE:
            job.shares_size = plan_groups(job, batch_size) + 4 * SHORT_GAP
            self.most_copies = min(<int>MOST_RELAYED_THREADS, <int>sqrt(MOST_RELAYED_FLOATS / self.activation_floats()))
            # step.pyx hands over an output for the next layer, for going back and as deltas, and a slope or shares
            # once. With the input's and the loss's, that is at most six pieces a layer.
            job.box_size = 3 * self.activation_floats() + layers * (job.shares_size + 6 * SHORT_GAP)
        if job.split != WHOLE:
            job.sums.stride = weights if job.split == BY_SLICES else model.layers[1].units * aux_padded(batch_size)
            job.sums.stride += 4 * SHORT_GAP
            job.sums.data = <float *>self.own((2 if job.split == BY_PANELS else 1) * job.parts * job.sums.stride)
        # Max-norm and stored gradients touch every weight at every step, so then no row can be left out of one.
        elif aux_streams_weights(inputs, units) and not job.max_norm and optimizer != AUX_STORE_GRADIENT:
            if aux_input_stays_sparse(model, &job.input, True) and repays_foreseeing(model.layers, batch_entries):
                job.foreseen.uses = <uint32_t *>self.own(inputs, np.uint32)
            else:
                job.stages[0].missed = <int32_t *>self.own(<size_t>(inputs + 1) * (units // AUX_PANEL + 1), np.int32)

        # A part adds only to its own units' entries, so there the gap alone keeps the parts apart.
        cdef size_t hidden = aux_padded(model.layers[layers - 1].inputs)
        job.variance_stride = SHORT_GAP + (0 if job.split == BY_PANELS else hidden) if job.marginalize else 0
        self.variance_size = (job.parts - 1) * job.variance_stride + hidden if job.marginalize else 0
        job.variance_loss = <double *>self.own(self.variance_size, np.float64)
        job.row_stride = aux_padded(job.slice_rows) + SHORT_GAP
        job.row_loss = <double *>self.own(job.parts * job.row_stride, np.float64)
        job.row_weight = <float *>self.own(job.parts * job.row_stride)
        if not aux_input_stays_sparse(model, &job.input, True):
            widest = max(widest, inputs)
        self.plans_size = aux_padded(layers * sizeof(LayerPlan) // sizeof(float))
        self.scratch_size = self.plans_size + max(aux_forward_scratch(min(job.slice_rows, FORWARD_ROWS), widest),
                                                  aux_loss_scratch(job.loss.outputs),
                                                  aux_backward_scratch(job.slice_rows))
        job.tally_stride = aux_padded(layers) + SHORT_GAP
        return 0

    cdef int make_room_for(self, int threads) except -1:
        """Each thread has its own scratch. Each crew has its own stages, and so has each thread of a small team."""
        cdef Job *job = &self.job
        cdef int sets = threads if threads <= self.most_copies else min(threads, job.parts)
        if threads > self.threads:
            self.scratch_memory = aligned_zeros(threads * self.scratch_size)
            self.scratch = <float *>address(self.scratch_memory)
            self.team_slots = aligned_zeros(2 * threads * sizeof(team_slot), np.uint8)  # the team's, then the crews'
            self.tallies = aligned_zeros(threads * job.tally_stride, np.int32)
            job.tallies, self.threads = <int32_t *>address(self.tallies), threads
        if self.efforts is None or len(self.efforts) != threads:  # teams of other sizes time other passes
            job.effort_stride = MARKS_AT + aux_padded(threads + 1)
            self.efforts = aligned_zeros(threads * job.effort_stride, np.float64).reshape(threads, -1)
            job.efforts = <double *>address(self.efforts)
        if sets > self.stage_sets:
            self.shares_and_boxes = aligned_zeros(sets * (job.shares_size + (sets - 1) * job.box_size))
            job.shares = <float *>address(self.shares_and_boxes)
            job.boxes = job.shares + sets * job.shares_size
            job.copies = min(sets, self.most_copies)  # OpenMP may start a smaller team than was asked for
        while self.stage_sets < sets:
            self.lay_out_stages(job.stages + self.stage_sets * job.model.n_layers)
            self.stage_sets += 1
        return 0

    cdef team_slot *fresh_team_slots(self, int threads) noexcept:
        return <team_slot *>memset(address(self.team_slots), 0, 2 * threads * sizeof(team_slot))

    cdef void equip(self, Worker *worker, aux_team team) noexcept nogil:
        cdef float *own = self.scratch + team.index * self.scratch_size
        worker.job, worker.team, worker.own_rows = self.job, team, aux_span(0, 0)
        worker.plans, worker.scratch = <LayerPlan *>own, own + self.plans_size
        worker.effort, worker.can_balance, worker.is_uneven = 0, False, False
        worker.marks = self.job.efforts + team.index * self.job.effort_stride + MARKS_AT

    cdef int lay_out_stages(self, Stage *stages) except -1:
        cdef const Job *job = &self.job
        cdef int l
        for l in range(job.model.n_layers):
            stages[l] = job.stages[l]
        self.lay_out_activations(stages)
        if job.split == WHOLE and not job.stages.input.dense.data:  # a team shares its lists of sparse input
            stages.input = job.stages.input
        if stages != job.stages and job.split == BY_PANELS and not job.max_norm:  # which reads all units' weights
            self.lay_out_weights(stages)
        return 0

    cdef int lay_out_weights(self, Stage *stages) except -1:
        cdef float *memory = <float *>self.own((2 + self.slots) * self.weights + 4 * SHORT_GAP)
        cdef ptrdiff_t offset
        cdef int l
        for l in range(self.job.model.n_layers):
            offset = self.job.stages[l].layer.weights - self.job.stages[0].layer.weights
            stages[l].layer.weights = memory + offset
            stages[l].average = memory + self.weights + offset if stages[l].average else NULL
            stages[l].state = memory + 2 * self.weights + self.slots * offset
        return 0

    cdef int lay_out_activations(self, Stage *stages) except -1:
        cdef const aux_model *model = self.job.model
        cdef int l, rows = self.job.slice_rows
        cdef size_t gap = LONG_GAP if max(self.job.parts, self.most_copies) > 1 else 0
        cdef float *memory = <float *>self.own(self.activation_floats() + gap)
        cdef aux_batch below = aux_input_batch(model, &self.job.input, True, rows, memory)
        memory += aux_input_size(model, &self.job.input, True, rows)
        for l in range(model.n_layers):
            stages[l].input, stages[l].output = below, aux_block(memory, aux_stride(model.layers[l].units))
            stages[l].delta = below.dense = stages[l].output
            if not self.overwrites_output(l):
                stages[l].delta.data = aux_row(stages[l].output, rows)
            memory = aux_row(stages[l].delta, rows)
        return 0

    cdef size_t activation_floats(self) noexcept:
        cdef const aux_model *model = self.job.model
        cdef int l, rows = self.job.slice_rows
        cdef size_t floats = aux_input_size(model, &self.job.input, True, rows)
        for l in range(model.n_layers):
            floats += (1 if self.overwrites_output(l) else 2) * rows * aux_stride(model.layers[l].units)
        return floats

    cdef bint overwrites_output(self, int l) noexcept:
        """A layer that stores no slope has its deltas take the place of its outputs."""
        if l == self.job.model.n_layers - 1:
            return not self.job.loss.has_slope
        return self.job.stages[l].relu_gain != NULL

    cdef const float *dropout_gain(self, const aux_layer *layer, bint marginalized) except NULL:
        """The factor that a layer's dropout puts on each unit that it keeps."""
        cdef float *gain = <float *>self.own(aux_padded(layer.units))
        cdef const float *factor
        cdef int unit, place
        for unit in range(layer.units):
            gain[unit] = 1
            for place in range(layer.noise.count):
                factor = layer.noise.noises[place].mean_gain if marginalized else layer.noise.noises[place].weight
                if layer.noise.noises[place].kind == AUX_DROPOUT and factor:
                    gain[unit] *= factor[unit]
        return gain

    cdef double take_loss(self, int rows) noexcept:
        """The summed loss of the batches since the last call, all of which had `rows` rows."""
        cdef double total = 0
        cdef ptrdiff_t i, part
        for part in range(1 if self.job.split == BY_PANELS else self.job.parts):  # by panels, all take the same loss
            for i in range(part * self.job.row_stride, part * self.job.row_stride + self.job.slice_rows):
                total, self.job.row_loss[i] = total + self.job.row_loss[i], 0
        for i in range(self.variance_size):
            total, self.job.variance_loss[i] = total + self.job.variance_loss[i], 0
        return rows * total
