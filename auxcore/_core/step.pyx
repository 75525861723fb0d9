"""The passes of a training step, as a whole team runs them. slices.pyx and panels.pyx share them out in other ways.

Each value has one writer and each sum a fixed order, so any number of threads gives the same bits. Small layers are
split by rows, which carries a thread from the input to the loss without waiting. Large ones are split by panels of
weights, so that each weight is read once. The backward pass is split by the rows of the weights. With a short batch,
some layers are cut into groups instead: see plan_groups. cuts.pxd has the ranges. Where threads have their own copies
of the blocks, each pass first hands over what the next needs: see relay.h.
"""

from libc.string cimport memset

from auxcore._core.cuts cimport *
from auxcore._core.relay cimport block_cut, hand_over, hand_over_rest, meet, open_relay, overlap, relay, span_of
from auxcore._core.team cimport panel_ways, team_wait
from auxcore._core.weight_lines cimport evict_weights, take_weights

cdef enum:
    MOST_GROUPS = 16
    GROUP_UNITS = 8 * AUX_PANEL  # beyond two groups, each has at least this many


cdef int group_count(int most) noexcept:
    cdef int groups = 2
    while 2 * groups <= min(most, MOST_GROUPS):
        groups *= 2
    return groups


cdef size_t plan_groups(Job *job, int batch_size) noexcept:
    """Where weights outweigh activations, a thread should meet the same weights going forward and going back.

    So a wide layer also goes back by groups of panels, and a narrow layer with many inputs also goes forward by groups
    of inputs. Each group leaves a share of the result, and the shares are added in order. The groups do not depend
    on the number of threads. Returns the floats that the shares need.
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


cdef inline ForwardCuts cuts_forward(const Job *job, const Step *step, int l, const aux_team *me) noexcept nogil:
    cdef const Stage *stage = &job.stages[l]
    return forward_cuts(&stage.layer, stage.input_groups, stage.panel_groups, step.rows, me.size)


cdef inline BackwardCuts cuts_back(const Job *job, const Step *step, int l, const aux_team *me) noexcept nogil:
    cdef const Stage *stage = &job.stages[l]
    return backward_cuts(&stage.layer, stage.input_groups, stage.panel_groups, l == 0, step.rows, me.size)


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
    layer.weights, layer.state, layer.missed = <float *>stage.layer.weights, stage.state, stage.missed
    layer.average = NULL if job.max_norm else stage.average  # it follows the limited weights, in limit_norms
    return layer


cdef aux_backward layer_to_run_back(const Job *job, const Step *step, int l) noexcept nogil:
    cdef const Stage *stage = &job.stages[l]
    cdef aux_backward layer = layer_to_update(job, step, l)
    if job.split == BY_SLICES:  # the gradient is only stored, in place of the state
        layer.state, layer.average = job.sums.data + (layer.weights - job.stages[0].layer.weights), NULL
    layer.input, layer.delta = stage.input, stage.delta
    layer.input_delta = job.stages[l - 1].delta if l else aux_block(NULL, 0)
    layer.relu_gain = job.stages[l - 1].relu_gain if l else NULL
    layer.groups, layer.shares = stage.panel_groups, aux_block(job.shares, aux_stride(layer.inputs))
    layer.row_weight, layer.variance_loss = job.row_weight, job.variance_loss
    layer.variance_ratio = job.model.variance_ratio if job.marginalize and l == job.model.n_layers - 1 else NULL
    return layer


cdef void catch_up(const Job *job, const Step *step, const aux_team *me, bint everything) noexcept nogil:
    """Replays the first layer's postponed updates from before `step`."""
    cdef aux_backward layer = layer_to_run_back(job, step, 0)
    cdef BackwardCuts cuts = cuts_back(job, step, 0, me)
    job.kernels.catch_up(&layer, span_of(cuts.input.columns, me.index), span_of(cuts.delta.columns, me.index),
                         everything)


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


cdef inline bint has_choice_of_tiles(const Job *job, int l) noexcept nogil:
    return job.stages[l].input.dense.data and not job.stages[l].layer.by_unit


cdef inline void tally_input(const Job *job, int l, block_cut made, const aux_team *me) noexcept nogil:
    """Counts this thread's share of the non-zeros by which all threads choose the same tile for going back."""
    cdef aux_span rows = span_of(made.rows, me.index)
    if has_choice_of_tiles(job, l):
        rows.end = min(rows.end, AUX_PROBED_ROWS)
        job.tallies[me.index * job.tally_stride + l] = job.kernels.count_nonzeros(job.stages[l].input.dense, rows,
                                                                                  span_of(made.columns, me.index))


cdef inline bint weights_may_cross(const Job *job, int l, const aux_team *me) noexcept nogil:
    """Whether it is worth asking who reads and who updates the layer. Sparse input reads few of its weights."""
    return me.size > 1 and job.split == WHOLE and has_choice_of_tiles(job, l) and not job.stages[l].missed


cdef inline bint has_one_reader(ForwardCuts cuts, const Step *step, const aux_team *me) noexcept nogil:
    return cuts.ways == me.size or step.rows == 1


cdef void take_others_weights(const Job *job, const Step *step, int l, block_cut read,
                              const aux_team *me) noexcept nogil:
    cdef BackwardCuts cuts = cuts_back(job, step, l, me)
    cdef aux_span rows = span_of(read.rows, me.index), units = span_of(read.columns, me.index)
    cdef int other
    for other in range(me.size):
        if other != me.index and rows.begin < rows.end:
            take_weights(&job.stages[l].layer, span_of(cuts.input.columns, other),
                         overlap(units, span_of(cuts.delta.columns, other)))


cdef void forward_by_inputs(const Job *job, const Step *step, int l, ForwardCuts cuts, relay *link,
                            float *scratch) noexcept nogil:
    cdef const aux_team *me = link.team
    cdef aux_forward layer = layer_to_run(job, step, l), share = layer
    cdef aux_block shares = aux_block(job.shares, layer.output.stride)
    cdef int group, groups = job.stages[l].input_groups, stride = shares.stride
    # For handing over, a group's whole share counts as one row.
    cdef block_cut made = block_cut(side_by_side(groups, 1, cuts.ways),
                                    between_teams(step.rows * stride, stride, cuts.ways, me.size))
    cdef aux_span own = span_of(made.rows, me.index)
    share.raw = True
    for group in range(own.begin, own.end):
        share.only_inputs = aux_share(layer.layer.inputs, AUX_PANEL, group, groups)
        share.output.data = aux_row(shares, group * step.rows)
        run_rows(job, &share, span_of(cuts.input.rows, me.index), aux_span(0, layer.layer.units), scratch)
    hand_over(link, aux_block(job.shares, step.rows * stride), made,
              block_cut(uncut(groups), side_by_side(step.rows * stride, stride, me.size)))
    meet(link)
    job.kernels.add_scores(&layer, span_of(cuts.output.rows, me.index), shares, groups, step.rows)


cdef void forward_pass(const Job *job, const Step *step, relay *link, float *scratch) noexcept nogil:
    cdef const aux_team *me = link.team
    cdef block_cut made = by_rows(step.rows, job.model.layers[0].inputs, me.size), held = made, for_loss
    cdef aux_span own_rows = span_of(made.rows, me.index)
    cdef aux_forward layer
    cdef ForwardCuts cuts
    cdef int l
    cdef bint must_meet = job.stages[0].missed != NULL

    read_batch(job, step, own_rows)
    if job.stages[0].missed:
        held = cuts_back(job, step, 0, me).input
        hand_over(link, job.stages[0].input.dense, made, held)
        meet(link)
        catch_up(job, step, me, False)

    for l in range(job.model.n_layers):
        tally_input(job, l, made, me)
        cuts = cuts_forward(job, step, l, me)
        if must_meet or cuts.ways > 1 or job.stages[l].input_groups:
            hand_over_rest(link, job.stages[l].input.dense, made, cuts.input, held)
            meet(link)
        layer = layer_to_run(job, step, l)
        if job.stages[l].input_groups:
            forward_by_inputs(job, step, l, cuts, link, scratch)
        else:
            run_rows(job, &layer, span_of(cuts.output.rows, me.index), span_of(cuts.output.columns, me.index), scratch)
            if weights_may_cross(job, l, me) and has_one_reader(cuts, step, me):
                take_others_weights(job, step, l, cuts.output, me)
        held = made = cuts.output
        must_meet = made.columns.parts > 1
    if must_meet:
        for_loss = by_rows(step.rows, made.columns.count, me.size)
        hand_over(link, layer.output, made, for_loss)
        if job.loss.has_slope:
            hand_over(link, layer.slope, made, for_loss)
        meet(link)
    apply_loss(job, step, own_rows, scratch)


cdef void hand_over_input(const Job *job, const Step *step, int l, block_cut wanted, relay *link) noexcept nogil:
    """Brings a layer's input and its slope to the threads that go back through them."""
    cdef block_cut made = by_rows(step.rows, job.model.layers[0].inputs, link.team.size)
    if l:
        made = cuts_forward(job, step, l - 1, link.team).output
        if not job.stages[l - 1].relu_gain:
            hand_over(link, job.stages[l - 1].delta, made, wanted)
    if not job.stages[l].missed:  # or catching up has brought it
        hand_over_rest(link, job.stages[l].input.dense, made, wanted, cuts_forward(job, step, l, link.team).input)


cdef void backward_pass(const Job *job, const Step *step, relay *link, float *scratch) noexcept nogil:
    cdef const aux_team *me = link.team
    cdef aux_backward layer
    cdef BackwardCuts cuts
    cdef aux_span inputs, units
    cdef int l, member, nonzeros, last = job.model.n_layers - 1
    cdef block_cut made = by_rows(step.rows, job.model.layers[last].units, me.size)
    for l in range(last, -1, -1):
        layer, cuts = layer_to_run_back(job, step, l), cuts_back(job, step, l, me)
        if link.boxes:
            hand_over(link, layer.delta, made, cuts.delta)
            hand_over_input(job, step, l, cuts.input, link)
        meet(link)
        if has_choice_of_tiles(job, l):
            nonzeros = 0
            for member in range(me.size):
                nonzeros += job.tallies[member * job.tally_stride + l]
            layer.density = aux_density(nonzeros, step.rows, layer.inputs)
        inputs, units = span_of(cuts.input.columns, me.index), span_of(cuts.delta.columns, me.index)
        if weights_may_cross(job, l, me) and not has_one_reader(cuts_forward(job, step, l, me), step, me):
            evict_weights(&job.stages[l].layer, inputs, units)
        job.kernels.backward(&layer, inputs, units, scratch)
        if layer.groups:
            made = block_cut(side_by_side(layer.groups * step.rows, step.rows, cuts.ways), cuts.input.columns)
            hand_over(link, layer.shares, made, block_cut(uncut(made.rows.count), cuts.passed_back.columns))
            meet(link)
            job.kernels.finish_deltas(&layer, span_of(cuts.passed_back.columns, me.index))
        made = cuts.passed_back


cdef void train_step(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil:
    """The caller waits for the team before the next step."""
    cdef relay link
    cdef Job own
    open_relay(&link, me, job.boxes if 1 < me.size <= job.copies else NULL, job.box_size)
    if link.boxes:
        own = job_of_part(job, 0, me.index)
        own.shares += me.index * job.shares_size
        job = &own
    forward_pass(job, step, &link, scratch)
    backward_pass(job, step, &link, scratch)


cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil:
    cdef aux_backward layer
    cdef int l
    team_wait(me)
    for l in range(job.model.n_layers):
        layer = layer_to_update(job, step, l)
        layer.average = job.stages[l].average
        job.kernels.limit_norms(&layer, aux_share(layer.units, AUX_PANEL, (me.index + l) % me.size, me.size),
                                job.max_norm)
