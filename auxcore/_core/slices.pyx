"""A training step for a batch whose activations outweigh the network.

The batch is cut into parts, and each part into slices that go forward and back while they are in cache. A part stores
its gradient, and the update adds the parts in order. So weights pass between cores where activations would. The cuts
depend only on the shapes and on whether the input stays sparse, so any number of threads gives the same bits.
"""

from libc.string cimport memset

from auxcore._core.cuts cimport between_teams, side_by_side
from auxcore._core.engine cimport *
from auxcore._core.job cimport BY_SLICES
from auxcore._core.next_batch cimport only_rows
from auxcore._core.plan cimport layer_to_update, plan_step, take_part
from auxcore._core.relay cimport span_of
from auxcore._core.step cimport train_step
from auxcore._core.team cimport join_crew, panel_ways, team_wait
from auxcore._core.weight_lines cimport evict_weights

cdef enum:
    MOST_PARTS = 64
    MOST_WEIGHTS = 1 << 20  # beyond this, a part's gradient would not stay in cache
    SLICE_ROWS = 256  # enough to repay a visit to the stored gradient
    MOST_CELLS_A_ROW = 1024  # wider slices are half as tall, to stay nearer the core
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
    cdef int most_rows = SLICE_ROWS if cells / batch_size <= MOST_CELLS_A_ROW else SLICE_ROWS // 2
    job.slice_rows = min(most_rows, aux_padded((batch_size + job.parts - 1) // job.parts))


cdef void store_gradient(const Worker *whole, int part, int parts, aux_team crew, int crew_number) noexcept nogil:
    cdef Worker me = whole[0]
    cdef aux_update store
    cdef aux_span rows
    cdef int piece, slices = (me.step.batch_rows - 1) // (parts * me.job.slice_rows) + 1
    memset(&store, 0, sizeof(store))
    store.kind, me.step.update, me.team = AUX_STORE_GRADIENT, &store, crew
    take_part(&me.job, part, crew_number)
    me.job.sums.data = aux_row(me.job.sums, part)
    me.job.variance_loss += part * me.job.variance_stride
    me.job.tallies += (whole.team.index - crew.index) * me.job.tally_stride
    for piece in range(slices):
        rows = aux_share(me.step.batch_rows, ROW_GRAIN, part * slices + piece, parts * slices)
        me.step.rows, me.step.draw.first_row = rows.end - rows.begin, rows.begin
        me.step.selection.first = whole.step.selection.first + rows.begin
        store.adds = piece > 0
        plan_step(&me)
        me.fetcher = only_rows(only_rows(whole.fetcher, rows), me.own_rows)
        train_step(&me)
        team_wait(&crew)


cdef void apply_gradients(const Worker *me, int l, int parts) noexcept nogil:
    cdef const Job *job = &me.job
    cdef aux_backward layer = layer_to_update(job, &me.step, l)
    cdef aux_block gradients = aux_block(job.sums.data + (layer.weights - job.stages[0].layer.weights), job.sums.stride)
    cdef int ways = panel_ways(layer.units, me.step.rows, me.team.size)
    cdef int height = aux_bias_row(layer.inputs, layer.units, layer.by_unit) + 1
    cdef aux_span rows = span_of(between_teams(height, 1, ways, me.team.size), me.team.index)
    cdef aux_span units = span_of(side_by_side(layer.units, AUX_PANEL, ways), me.team.index)
    if me.team.size > 1 and not job.cores_are_close:
        evict_weights(&job.stages[l].layer, rows, units)
    job.kernels.apply_gradients(&layer, rows, units, gradients, parts)


cdef void train_step_by_slices(const Worker *me) noexcept nogil:
    """Threads beyond the number of parts share a part, as a team shares a whole batch."""
    cdef int parts = max(1, min(me.job.parts, me.step.rows // FEWEST_ROWS)), crews = min(me.job.parts, me.team.size)
    cdef int number, part, l
    cdef aux_team crew = join_crew(&me.team, crews, &number)
    cdef aux_span own_parts = aux_share(parts, 1, number, crews)
    for part in range(own_parts.begin, own_parts.end):
        store_gradient(me, part, parts, crew, number)
    team_wait(&me.team)
    for l in range(me.job.model.n_layers):
        apply_gradients(me, l, parts)
