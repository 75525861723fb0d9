"""The passes of a training step, as a whole team runs them. slices.pyx and panels.pyx share them out in other ways.

Each value has one writer and each sum a fixed order, so any number of threads gives the same bits. Small layers are
split by rows, which carries a thread from the input to the loss without waiting. Large ones are split by panels of
weights, so that each weight is read once. The backward pass is split by the rows of the weights. With a short batch,
some layers are cut into groups instead: see plan_groups.
"""

from libc.string cimport memset

from auxcore._core.team cimport panel_ways, team_wait

cdef enum:
    SMALL_LAYER = 1 << 16  # weights that every thread may as well read
    MOST_GROUPS = 16
    GROUP_UNITS = 8 * AUX_PANEL  # beyond two groups, each has at least this many


cdef inline bint is_small(const aux_layer *layer, int rows) noexcept nogil:
    return <double>layer.inputs * layer.units <= min(<double>SMALL_LAYER, 256.0 * (rows + 16))


cdef inline int forward_ways(const aux_layer *layer, int rows, int threads) noexcept nogil:
    """By rows, the weights pass between threads; by panels, the outputs do."""
    if is_small(layer, rows) or layer.inputs <= rows // threads:
        return 1
    return panel_ways(layer.units, rows, threads)


cdef int group_count(int most) noexcept:
    cdef int groups = 2
    while 2 * groups <= min(most, MOST_GROUPS):
        groups *= 2
    return groups


cdef size_t plan_groups(Job *job, int batch_size) noexcept:
    """Where weights outweigh activations, a thread should meet the same weights going forward and going back.

    So a wide layer also goes back by groups of panels, and a narrow layer with many inputs also goes forward by groups
    of inputs. Each group leaves a share of the result, and the shares are added in order. The groups depend on the
    shapes alone. Returns the floats that the shares need.
    """
    cdef const aux_layer *layer
    cdef Stage *stage
    cdef ptrdiff_t most = 0
    cdef bint input_is_by_panels = False, is_marginalized
    cdef int l
    for l in range(job.model.n_layers):
        layer, stage = &job.model.layers[l], &job.stages[l]
        if panel_ways(layer.units, batch_size, 2) > 1:
            is_marginalized = job.marginalize and l == job.model.n_layers - 1  # the thin sweep knows no groups
            if l and not is_marginalized and not is_small(layer, batch_size) and layer.units >= 8 * batch_size:
                stage.panel_groups = group_count(layer.units // max(GROUP_UNITS, 8 * batch_size))
        elif layer.inputs >= max(2 * AUX_PANEL, 2 * layer.units) and (
            input_is_by_panels or (layer.units > batch_size and not is_small(layer, batch_size))
        ) and (l or not aux_input_stays_sparse(job.model, &job.input, True)):
            stage.input_groups = group_count(layer.inputs // max(GROUP_UNITS, 8 * layer.units))
        most = max(most, stage.panel_groups * aux_stride(layer.inputs), stage.input_groups * aux_stride(layer.units))
        input_is_by_panels = stage.panel_groups or forward_ways(layer, batch_size, 2) > 1
    return most * batch_size


cdef inline int group_ways(int groups, int threads) noexcept nogil:
    """Groups come in powers of two."""
    return max(1, min(groups, threads & -threads))


cdef Job job_of_part(const Job *job, int part, int stage_set) noexcept nogil:
    cdef Job own = job[0]
    own.stages += stage_set * job.model.n_layers
    own.row_weight += part * job.row_stride
    own.row_loss += part * job.row_stride
    return own


cdef aux_backward layer_to_update(const Job *job, const Step *step, int l) noexcept nogil:
    cdef const Stage *stage = &job.stages[l]
    cdef aux_backward layer
    memset(&layer, 0, sizeof(layer))
    layer.inputs, layer.units = job.model.layers[l].inputs, job.model.layers[l].units
    layer.by_unit = job.model.layers[l].by_unit
    layer.rows, layer.tiles, layer.update = step.rows, job.tiles, step.update
    layer.weights, layer.state, layer.missed = stage.weights, stage.state, stage.missed
    layer.average = NULL if job.max_norm else stage.average  # it follows the limited weights, in limit_norms
    return layer


cdef aux_backward layer_to_run_back(const Job *job, const Step *step, int l) noexcept nogil:
    cdef const Stage *stage = &job.stages[l]
    cdef aux_backward layer = layer_to_update(job, step, l)
    if job.split == BY_SLICES:  # the gradient is only stored, in place of the state
        layer.state, layer.average = job.sums.data + (stage.weights - job.stages[0].weights), NULL
    layer.input, layer.delta = stage.input, stage.delta
    layer.input_delta = job.stages[l - 1].delta if l else aux_block(NULL, 0)
    layer.relu_gain = job.stages[l - 1].relu_gain if l else NULL
    layer.groups, layer.shares = stage.panel_groups, aux_block(job.shares, aux_stride(layer.inputs))
    layer.row_weight, layer.variance_loss = job.row_weight, job.variance_loss
    layer.variance_ratio = job.model.variance_ratio if job.marginalize and l == job.model.n_layers - 1 else NULL
    return layer


cdef inline aux_backward backward_share(const Job *job, const Step *step, int l, const aux_team *me, aux_span *inputs,
                                        aux_span *units) noexcept nogil:
    cdef aux_backward layer = layer_to_run_back(job, step, l)
    cdef int ways = group_ways(layer.groups, me.size) if l else panel_ways(layer.units, step.rows, me.size)
    cdef int grain = AUX_PANEL if job.stages[l].input_groups >= me.size else AUX_PAD
    inputs[0] = aux_share(layer.inputs, grain, me.index // ways, me.size // ways)
    units[0] = aux_share(layer.units, AUX_PANEL, me.index % ways, ways)
    return layer


cdef void catch_up(const Job *job, const Step *step, const aux_team *me, bint everything) noexcept nogil:
    """Replays the first layer's postponed updates from before `step`."""
    cdef aux_span inputs, units
    cdef aux_backward layer = backward_share(job, step, 0, me, &inputs, &units)
    job.kernels.catch_up(&layer, inputs, units, everything)


cdef void read_batch(const Job *job, const Step *step, aux_span rows) noexcept nogil:
    cdef const aux_model *model = job.model
    job.kernels.gather(model, &job.input, step.selection, rows, &job.stages[0].input)
    job.kernels.corrupt_input(&model.input_noise, model.layers[0].inputs, &step.draw, rows, &job.stages[0].input)


cdef aux_forward layer_to_run(const Job *job, const Step *step, int l) noexcept nogil:
    cdef aux_forward layer
    layer.layer, layer.position, layer.tiles, layer.draw = &job.stages[l].layer, l + 1, job.tiles, &step.draw
    layer.input, layer.output, layer.slope = job.stages[l].input, job.stages[l].output, job.stages[l].delta
    layer.only_inputs = aux_span(0, 0)
    if job.stages[l].relu_gain:
        layer.slope.data = NULL
    layer.raw = l == job.model.n_layers - 1 and not job.loss.has_slope
    return layer


cdef void apply_loss(const Job *job, const Step *step, aux_span rows, float *scratch) noexcept nogil:
    cdef const Stage *last = &job.stages[job.model.n_layers - 1]
    cdef int row
    for row in range(rows.begin, rows.end):
        job.row_weight[row] = <float>1 / step.batch_rows
        if job.sample_weight:
            job.row_weight[row] *= job.sample_weight[aux_selected(step.selection, row)]
    job.kernels.loss(&job.loss, step.selection, rows, last.output, job.row_weight, last.delta, job.row_loss, scratch)


cdef inline void run_rows(const Job *job, const aux_forward *layer, aux_span rows, aux_span units,
                          float *scratch) noexcept nogil:
    cdef aux_span some = aux_span(0, rows.begin)
    while some.end < rows.end:
        some = aux_span(some.end, min(rows.end, some.end + FORWARD_ROWS))
        job.kernels.forward(layer, some, units, scratch)


cdef void forward_by_inputs(const Job *job, const Step *step, int l, const aux_team *me, float *scratch) noexcept nogil:
    cdef aux_forward layer = layer_to_run(job, step, l), share = layer
    cdef aux_block shares = aux_block(job.shares, layer.output.stride)
    cdef int group, groups = job.stages[l].input_groups, ways = group_ways(groups, me.size)
    cdef aux_span own = aux_share(groups, 1, me.index % ways, ways)
    share.raw = True
    for group in range(own.begin, own.end):
        share.only_inputs = aux_share(layer.layer.inputs, AUX_PANEL, group, groups)
        share.output.data = aux_row(shares, group * step.rows)
        run_rows(job, &share, aux_share(step.rows, 1, me.index // ways, me.size // ways),
                 aux_span(0, layer.layer.units), scratch)
    team_wait(me)
    job.kernels.add_scores(&layer, aux_share(step.rows, 1, me.index, me.size), shares, groups, step.rows)


cdef void forward_pass(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    cdef aux_span own_rows = aux_share(step.rows, 1, me.index, me.size)
    cdef aux_forward layer
    cdef int l, ways, ways_before = 1

    read_batch(job, step, own_rows)
    if job.stages[0].missed:
        team_wait(me)
        catch_up(job, step, me, False)
        ways_before = me.size

    for l in range(job.model.n_layers):
        if job.stages[l].input_groups:
            team_wait(me)
            forward_by_inputs(job, step, l, me, scratch)
            ways_before = 1
            continue
        layer = layer_to_run(job, step, l)
        if job.stages[l].panel_groups:
            ways = panel_ways(layer.layer.units, step.rows, me.size)
        else:
            ways = forward_ways(layer.layer, step.rows, me.size)
        if ways > 1 or ways_before > 1:
            team_wait(me)
        ways_before = ways
        run_rows(job, &layer, aux_share(step.rows, 1, me.index // ways, me.size // ways),
                 aux_share(layer.layer.units, AUX_PANEL, me.index % ways, ways), scratch)
    if ways_before > 1:
        team_wait(me)
    apply_loss(job, step, own_rows, scratch)


cdef void backward_pass(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    cdef aux_backward layer
    cdef aux_span inputs, units
    cdef int l
    for l in range(job.model.n_layers - 1, -1, -1):
        layer = backward_share(job, step, l, me, &inputs, &units)
        # The input must be complete, and no thread may have begun to replace it with deltas.
        if layer.input.dense.data and not layer.by_unit:
            if l == job.model.n_layers - 1:
                team_wait(me)
            layer.density = job.kernels.density(layer.input.dense, aux_span(0, step.rows), layer.inputs)
        team_wait(me)
        job.kernels.backward(&layer, inputs, units, scratch)
        if layer.groups:
            team_wait(me)
            job.kernels.finish_deltas(&layer, aux_share(layer.inputs, AUX_PAD, me.index, me.size))


cdef void train_step(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    """The caller waits for the team before the next step."""
    forward_pass(job, step, me, scratch)
    backward_pass(job, step, me, scratch)


cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil:
    cdef aux_backward layer
    cdef int l
    team_wait(me)
    for l in range(job.model.n_layers):
        layer = layer_to_update(job, step, l)
        layer.average = job.stages[l].average
        job.kernels.limit_norms(&layer, aux_share(layer.units, AUX_PANEL, (me.index + l) % me.size, me.size),
                                job.max_norm)
