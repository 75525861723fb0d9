"""A training step for a small network with one wide hidden layer and a thin output, as in regression.

Each thread keeps some panels of hidden units, with all their weights, and reads the batch and takes the loss for
itself. Only each panel's share of the scores passes between cores. The shares are added in order, so any number of
threads gives the same bits.
"""

from auxcore._core.engine cimport *
from auxcore._core.step cimport (BY_PANELS, FORWARD_ROWS, apply_loss, job_of_part, layer_to_run, layer_to_run_back,
                                 read_batch)
from auxcore._core.team cimport team_wait

cdef enum:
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


cdef inline aux_block share_of_scores(const Job *job, int panel) noexcept nogil:
    return aux_block(aux_row(job.sums, panel), aux_padded(job.slice_rows))


cdef void run_forward(const Job *job, const Step *step, aux_span units, float *scratch) noexcept nogil:
    cdef aux_forward hidden = layer_to_run(job, step, 0), output = layer_to_run(job, step, 1)
    cdef int panel
    read_batch(job, step, aux_span(0, step.rows))
    job.kernels.forward(&hidden, aux_span(0, step.rows), units, scratch)
    for panel in range(units.begin // AUX_PANEL, (units.end + AUX_PANEL - 1) // AUX_PANEL):
        job.kernels.partial_scores(&output, step.rows, aux_share(hidden.layer.units, AUX_PANEL, panel, job.parts),
                                   share_of_scores(job, panel))


cdef void finish_output(const Job *job, const Step *step, float *scratch) noexcept nogil:
    cdef aux_forward output = layer_to_run(job, step, 1)
    cdef const float *share
    cdef int unit, panel, row
    for unit in range(output.layer.units):
        for panel in range(job.parts):
            share = aux_row(share_of_scores(job, panel), unit)
            for row in range(step.rows):
                scratch[row] = scratch[row] + share[row] if panel else share[row]
        for row in range(step.rows):
            aux_row(output.output, row)[unit] = scratch[row]
    if not output.raw:
        job.kernels.activate(&output, aux_span(0, step.rows), aux_span(0, output.layer.units))
    apply_loss(job, step, aux_span(0, step.rows), scratch)


cdef void run_backward(const Job *job, const Step *step, aux_span units, float *scratch) noexcept nogil:
    cdef aux_backward hidden = layer_to_run_back(job, step, 0), output = layer_to_run_back(job, step, 1)
    cdef int panel
    for panel in range(units.begin // AUX_PANEL, (units.end + AUX_PANEL - 1) // AUX_PANEL):
        output.variance_loss = job.variance_loss + panel * job.variance_stride  # whichever thread has the panel
        job.kernels.backward(&output, aux_share(hidden.units, AUX_PANEL, panel, job.parts), aux_span(0, output.units),
                             scratch)
    if units.end == hidden.units:
        job.kernels.update_bias(&output, aux_span(0, output.units))
    if hidden.input.dense.data:
        hidden.density = job.kernels.density(hidden.input.dense, aux_span(0, step.rows), hidden.inputs)
    job.kernels.backward(&hidden, aux_span(0, hidden.inputs), units, scratch)
    job.kernels.update_bias(&hidden, units)


cdef void train_step_by_panels(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    if me.index >= job.parts:
        team_wait(me)
        return
    cdef aux_span units = aux_share(job.model.layers[0].units, AUX_PANEL, me.index, min(me.size, job.parts))
    cdef Job own = job_of_part(job, me.index, me.index)
    run_forward(&own, step, units, scratch)
    team_wait(me)
    finish_output(&own, step, scratch)
    run_backward(&own, step, units, scratch)
