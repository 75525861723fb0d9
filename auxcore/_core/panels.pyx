"""A training step for a small network with one wide hidden layer and a thin output, as in regression.

Each thread keeps some panels of hidden units, with all their weights in its own memory, and reads the batch and takes
the loss for itself. Only each panel's share of the scores passes between cores. The shares are added in order, so any
number of threads gives the same bits.
"""

from libc.string cimport memcpy

from auxcore._core.engine cimport *
from auxcore._core.step cimport (BY_PANELS, FORWARD_ROWS, Stage, apply_loss, job_of_part, layer_to_run,
                                 layer_to_run_back, read_batch)
from auxcore._core.team cimport team_wait

cdef enum:
    CACHED_ROWS = 64  # a panel of so many activations stays in the first cache
    FEWEST_UNITS = 3 * AUX_PANEL // 2  # with a narrower second panel, one thread would have most of the work
    MOST_INPUT_CELLS = 1 << 13  # beyond this, a panel is work enough for several threads
    MOST_HIDDEN_CELLS = 1 << 18  # each thread has room for them all


cdef void plan_panels(Job *job, int batch_size) noexcept:
    cdef int inputs = job.model.layers[0].inputs, units = job.model.layers[0].units
    if job.model.n_layers != 2 or not job.model.layers[1].by_unit or batch_size > FORWARD_ROWS:
        return
    if aux_streams_weights(inputs, units) or inputs > MOST_INPUT_CELLS // (batch_size + 16):
        return
    if FEWEST_UNITS <= units <= MOST_HIDDEN_CELLS // (batch_size + 16):
        job.split, job.parts = BY_PANELS, (units + AUX_PANEL - 1) // AUX_PANEL


cdef inline aux_span own_units(const Job *job, const aux_team *me) noexcept nogil:
    return aux_share(job.model.layers[0].units, AUX_PANEL, me.index, min(me.size, job.parts))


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
    cdef Stage *own = job_of_part(job, me.index, me.index).stages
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


cdef inline aux_block share_of_scores(const Job *job, const Step *step, int panel) noexcept nogil:
    """Two sets take turns, so that no thread need wait for the others to have read the last step's."""
    return aux_block(aux_row(job.sums, panel + step.draw.step % 2 * job.parts), aux_padded(job.slice_rows))


cdef void run_forward(const Job *job, const Step *step, aux_span units, float *scratch) noexcept nogil:
    cdef aux_forward hidden = layer_to_run(job, step, 0), output = layer_to_run(job, step, 1)
    cdef aux_span rows, own
    cdef aux_block share
    cdef int panel
    read_batch(job, step, aux_span(0, step.rows))
    for panel in range(units.begin // AUX_PANEL, (units.end + AUX_PANEL - 1) // AUX_PANEL):
        own, share = aux_share(hidden.layer.units, AUX_PANEL, panel, job.parts), share_of_scores(job, step, panel)
        rows.end = 0
        while rows.end < step.rows:
            rows = aux_span(rows.end, min(step.rows, rows.end + CACHED_ROWS))
            job.kernels.forward(&hidden, rows, own, scratch)
            job.kernels.partial_scores(&output, rows, own, share)


cdef void finish_output(const Job *job, const Step *step, float *scratch) noexcept nogil:
    cdef aux_forward output = layer_to_run(job, step, 1)
    cdef const float *share
    cdef int unit, panel, row
    for unit in range(output.layer.units):
        for panel in range(job.parts):
            share = aux_row(share_of_scores(job, step, panel), unit)
            for row in range(step.rows):
                scratch[row] = scratch[row] + share[row] if panel else share[row]
        for row in range(step.rows):
            aux_row(output.output, row)[unit] = scratch[row]
    if not output.raw:
        job.kernels.activate(&output, aux_span(0, step.rows), aux_span(0, output.layer.units))
    apply_loss(job, step, aux_span(0, step.rows), scratch)


cdef void run_backward(const Job *job, const Step *step, aux_span units, float *scratch) noexcept nogil:
    cdef aux_backward hidden = layer_to_run_back(job, step, 0), output = layer_to_run_back(job, step, 1)
    cdef int panel, nonzeros
    for panel in range(units.begin // AUX_PANEL, (units.end + AUX_PANEL - 1) // AUX_PANEL):
        output.variance_loss = job.variance_loss + panel * job.variance_stride  # whichever thread has the panel
        job.kernels.backward(&output, aux_share(hidden.units, AUX_PANEL, panel, job.parts), aux_span(0, output.units),
                             scratch)
    if hidden.input.dense.data:
        nonzeros = job.kernels.count_nonzeros(hidden.input.dense, aux_span(0, step.rows), aux_span(0, hidden.inputs))
        hidden.density = aux_density(nonzeros, step.rows, hidden.inputs)
    job.kernels.backward(&hidden, aux_span(0, hidden.inputs), units, scratch)


cdef void train_step_by_panels(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    if me.index >= job.parts:
        team_wait(me)
        return
    cdef aux_span units = own_units(job, me)
    cdef Job own = job_of_part(job, me.index, me.index)
    run_forward(&own, step, units, scratch)
    team_wait(me)
    finish_output(&own, step, scratch)
    run_backward(&own, step, units, scratch)
