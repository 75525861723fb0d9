"""A training step for a small network with one wide hidden layer and a thin output, as in regression.

Each thread keeps some parts of the hidden units, two panels each, with all their weights in its own memory, and reads
the batch and takes the loss for itself. Only each part's share of the scores passes between cores. The shares are
added in order, so any number of threads gives the same bits.
"""

from libc.string cimport memcpy

from auxcore._core.engine cimport *
from auxcore._core.job cimport BY_PANELS, FORWARD_ROWS, Stage
from auxcore._core.next_batch cimport fetch_some
from auxcore._core.plan cimport plan_step, take_part
from auxcore._core.step cimport apply_loss, read_batch
from auxcore._core.team cimport team_wait

cdef enum:
    CACHED_ROWS = 64  # a part of so many activations stays in the first cache
    PART_UNITS = 2 * AUX_PANEL  # a single panel would not repay its calls and its share of the scores
    FEWEST_UNITS = 3 * PART_UNITS // 2  # with a narrower second part, one thread would have most of the work
    MOST_INPUT_CELLS = 1 << 13  # beyond this, a part is work enough for several threads
    MOST_HIDDEN_CELLS = 1 << 18  # each thread has room for them all


cdef void plan_panels(Job *job, int batch_size) noexcept:
    cdef int inputs = job.model.layers[0].inputs, units = job.model.layers[0].units
    if job.model.n_layers != 2 or not job.model.layers[1].by_unit or batch_size > FORWARD_ROWS:
        return
    if aux_streams_weights(inputs, units) or inputs > MOST_INPUT_CELLS // (batch_size + 16):
        return
    if FEWEST_UNITS <= units <= MOST_HIDDEN_CELLS // (batch_size + 16):
        job.split, job.parts = BY_PANELS, (units + PART_UNITS - 1) // PART_UNITS


cdef inline aux_span own_units(const Job *job, const aux_team *me) noexcept nogil:
    return aux_share(job.model.layers[0].units, PART_UNITS, me.index, min(me.size, job.parts))


cdef void copy_run(Stage *to, Stage *source, size_t first, size_t end, size_t slots) noexcept nogil:
    cdef size_t size = (end - first) * sizeof(float)
    memcpy(<float *>to.layer.weights + first, source.layer.weights + first, size)
    memcpy(to.state + slots * first, source.state + slots * first, slots * size)
    if to.average:
        memcpy(to.average + first, source.average + first, size)


cdef void move_own_weights(const Job *job, const aux_team *me, int slots, bint back) noexcept nogil:
    """Copies a thread's weights and their state to its own memory, or back, if it has such memory.

    Side by side, the threads' small panels would be in reach of each other's hardware prefetchers."""
    if me.index >= job.parts:
        return
    cdef Stage *own = job.stages + me.index * job.model.n_layers
    if own.layer.weights == job.stages.layer.weights:
        return
    cdef Stage *to = job.stages if back else own
    cdef Stage *source = own if back else job.stages
    cdef const aux_layer *hidden = job.model.layers
    cdef aux_span units = own_units(job, me)
    cdef int unit, outputs = job.model.layers[1].units, length = aux_padded(hidden.units), end = aux_padded(units.end)
    copy_run(to, source, aux_panel_offset(hidden.inputs, units.begin), aux_panel_offset(hidden.inputs, end), slots)
    for unit in range(outputs):
        copy_run(to + 1, source + 1, unit * length + units.begin, unit * length + end, slots)
    if end == length:  # the outputs' biases
        copy_run(to + 1, source + 1, outputs * length, outputs * length + AUX_PAD, slots)


cdef void plan_step_by_panels(Worker *me) noexcept nogil:
    """A thread plans as if it were alone, and then keeps to its own hidden units."""
    cdef aux_team team = me.team
    if team.index >= me.job.parts:
        return
    take_part(&me.job, team.index, team.index)
    me.team.index, me.team.size = 0, 1
    plan_step(me)
    me.team, me.plans[0].units = team, own_units(&me.job, &team)


cdef inline aux_span own_parts(const Worker *me) noexcept nogil:
    cdef aux_span units = me.plans[0].units
    return aux_span(units.begin // PART_UNITS, (units.end + PART_UNITS - 1) // PART_UNITS)


cdef inline aux_span units_of(const Worker *me, int part) noexcept nogil:
    return aux_span(part * PART_UNITS, min((part + 1) * PART_UNITS, me.plans[0].units.end))


cdef inline aux_block share_of_scores(const Worker *me, int part) noexcept nogil:
    """Two sets take turns, so that no thread need wait for the others to have read the last step's."""
    return aux_block(aux_row(me.job.sums, part + me.step.draw.step % 2 * me.job.parts), aux_padded(me.job.slice_rows))


cdef void run_forward(Worker *me) noexcept nogil:
    cdef aux_span rows, parts = own_parts(me)
    cdef int part
    read_batch(me)
    for part in range(parts.begin, parts.end):
        rows.end = 0
        while rows.end < me.step.rows:
            rows = aux_span(rows.end, min(me.step.rows, rows.end + CACHED_ROWS))
            fetch_some(&me.fetcher)
            me.job.kernels.forward(&me.plans[0].forward, rows, units_of(me, part), me.scratch)
            fetch_some(&me.fetcher)
            me.job.kernels.partial_scores(&me.plans[1].forward, rows, units_of(me, part), share_of_scores(me, part))


cdef void finish_output(const Worker *me) noexcept nogil:
    cdef const aux_forward *output = &me.plans[1].forward
    cdef const float *share
    cdef float *scores = me.scratch
    cdef int unit, part, row
    for unit in range(output.layer.units):
        for part in range(me.job.parts):
            share = aux_row(share_of_scores(me, part), unit)
            for row in range(me.step.rows):
                scores[row] = scores[row] + share[row] if part else share[row]
        for row in range(me.step.rows):
            aux_row(output.output, row)[unit] = scores[row]
    if not output.raw:
        me.job.kernels.activate(output, me.own_rows, me.plans[1].units)
    apply_loss(me)


cdef void run_backward(Worker *me) noexcept nogil:
    cdef const aux_kernels *kernels = me.job.kernels
    cdef aux_backward *hidden = &me.plans[0].backward
    cdef aux_backward *output = &me.plans[1].backward
    cdef aux_span inputs = me.plans[0].updated_inputs, parts = own_parts(me)
    cdef int part
    hidden.update = output.update = me.step.update
    for part in range(parts.begin, parts.end):
        output.variance_loss = me.job.variance_loss + part * me.job.variance_stride  # whichever thread has the part
        fetch_some(&me.fetcher)
        kernels.backward(output, units_of(me, part), me.plans[1].units, me.scratch)
    if hidden.input.dense.data:
        hidden.density = aux_density(kernels.count_nonzeros(hidden.input.dense, me.own_rows, inputs), hidden.rows,
                                     hidden.inputs)
    fetch_some(&me.fetcher)
    kernels.backward(hidden, inputs, me.plans[0].units, me.scratch)


cdef void train_step_by_panels(Worker *me) noexcept nogil:
    if me.team.index >= me.job.parts:
        team_wait(&me.team)
        return
    run_forward(me)
    team_wait(&me.team)
    finish_output(me)
    run_backward(me)
