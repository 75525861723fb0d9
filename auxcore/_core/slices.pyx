"""A training step for a batch whose activations outweigh the network.

The batch is cut into parts, and each part into slices that go forward and back while they are in cache. A part stores
its gradient, and the update adds the parts in order. So weights pass between cores where activations would. The cuts
depend only on the shapes and on whether the input stays sparse, so any number of threads gives the same bits.
"""

from libc.string cimport memset

from auxcore._core.engine cimport *
from auxcore._core.step cimport BY_SLICES, job_of_part, layer_to_update, train_step
from auxcore._core.team cimport join_crew, panel_ways, team_wait
from auxcore._core.weight_lines cimport evict_weights

cdef enum:
    MOST_PARTS = 64
    MOST_WEIGHTS = 1 << 20  # beyond this, a part's gradient would not stay in cache
    SLICE_ROWS = 256  # enough to repay a visit to the stored gradient
    ROW_GRAIN = 16  # the loss takes so many rows at once
    FEWEST_ROWS = 2 * ROW_GRAIN

cdef double WORTH_SPLITTING = 2e5  # multiplications in a forward pass


cdef void plan_slices(Job *job, int batch_size, double weights) noexcept:
    """The parts' gradients together take no more memory than the whole batch's input, activations and slopes."""
    cdef const aux_model *model = job.model
    cdef double cells = 0 if aux_input_stays_sparse(model, &job.input, True) else batch_size * model.layers[0].inputs
    cdef int l
    for l in range(model.n_layers):
        cells += 2.0 * batch_size * aux_padded(model.layers[l].units)
    if weights > min(MOST_WEIGHTS, cells / 2) or batch_size < 2 * FEWEST_ROWS or batch_size * weights < WORTH_SPLITTING:
        return
    job.split, job.parts = BY_SLICES, 2
    while 2 * job.parts <= min(MOST_PARTS, batch_size // SLICE_ROWS, cells / weights / 2):
        job.parts *= 2
    job.slice_rows = min(SLICE_ROWS, aux_padded((batch_size + job.parts - 1) // job.parts))


cdef void store_gradient(Job job, Step step, int part, int parts, const aux_team *crew, float *scratch) noexcept nogil:
    cdef aux_update store
    cdef aux_span rows
    cdef int piece, slices = (step.batch_rows - 1) // (parts * job.slice_rows) + 1
    cdef aux_selection batch = step.selection
    memset(&store, 0, sizeof(store))
    store.kind, step.update = AUX_STORE_GRADIENT, &store
    job.sums.data = aux_row(job.sums, part)
    job.variance_loss += part * job.variance_stride
    for piece in range(slices):
        rows = aux_share(step.batch_rows, ROW_GRAIN, part * slices + piece, parts * slices)
        step.rows, step.draw.first_row = rows.end - rows.begin, rows.begin
        step.selection.first = batch.first + rows.begin
        store.adds = piece > 0
        train_step(&job, &step, crew, scratch)
        team_wait(crew)


cdef void train_step_by_slices(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    """Threads beyond the number of parts share a part, as a team shares a whole batch."""
    cdef int parts = max(1, min(job.parts, step.rows // FEWEST_ROWS)), crews = min(job.parts, me.size), number
    cdef aux_team crew = join_crew(me, crews, &number)
    cdef aux_span own_parts = aux_share(parts, 1, number, crews), rows, units
    cdef aux_backward layer
    cdef aux_block gradients = job.sums
    cdef int part, l, ways, height
    cdef Job own
    for part in range(own_parts.begin, own_parts.end):
        own = job_of_part(job, part, number)
        own.tallies += (me.index - crew.index) * job.tally_stride
        store_gradient(own, step[0], part, parts, &crew, scratch)
    team_wait(me)
    for l in range(job.model.n_layers):
        layer = layer_to_update(job, step, l)
        gradients.data = job.sums.data + (layer.weights - job.stages[0].layer.weights)
        ways = panel_ways(layer.units, step.rows, me.size)
        height = aux_bias_row(layer.inputs, layer.units, layer.by_unit) + 1
        rows = aux_share(height, 1, me.index // ways, me.size // ways)
        units = aux_share(layer.units, AUX_PANEL, me.index % ways, ways)
        if me.size > 1:
            evict_weights(&job.stages[l].layer, rows, units)
        job.kernels.apply_gradients(&layer, rows, units, gradients, parts)
