"""Works out ahead of the steps the layers' groups, and what each thread asks of the kernels."""

from libc.string cimport memset

from auxcore._core.balance cimport balance
from auxcore._core.cuts cimport *
from auxcore._core.engine cimport *
from auxcore._core.job cimport BY_SLICES, WHOLE, LayerPlan, Stage
from auxcore._core.relay cimport block_cut, span_of
from auxcore._core.team cimport panel_ways
from auxcore._core.weight_lines cimport outgrows_caches

cdef enum:
    MOST_GROUPS = 16
    GROUP_UNITS = 16 * AUX_PANEL  # beyond two groups, each has at least this many
    UNITS_A_ROW = 8  # the fewest that repay a group of panels, for each row of the batch


cdef int group_count(int most) noexcept:
    cdef int groups = 2
    while 2 * groups <= min(most, MOST_GROUPS):
        groups *= 2
    return groups


cdef bint repays_panel_groups(const aux_layer *layer, int rows) noexcept:
    """Groups pass shares as wide as the inputs between cores, in place of the deltas and the weights."""
    # Such weights come from memory either way, and such shares are over half as wide as the deltas.
    if outgrows_caches(layer) and 2 * layer.inputs > layer.units:
        return layer.units >= 32 * rows
    return layer.units >= UNITS_A_ROW * rows and not is_small(layer, rows)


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
            if l and not is_marginalized and repays_panel_groups(layer, batch_size):
                stage.panel_groups = group_count(layer.units // max(GROUP_UNITS, UNITS_A_ROW * batch_size))
        elif layer.inputs >= max(4 * AUX_PANEL, 2 * layer.units) and (
            input_is_by_panels or (layer.units > batch_size and not is_small(layer, batch_size))
        ) and (l or not aux_input_stays_sparse(job.model, &job.input, True)):
            stage.input_groups = group_count(layer.inputs // max(GROUP_UNITS, 8 * layer.units))
        most = max(most, stage.panel_groups * aux_stride(layer.inputs), stage.input_groups * aux_stride(layer.units))
        input_is_by_panels = stage.panel_groups or forward_ways(layer, batch_size, 2) > 1
    return most * batch_size


cdef void take_part(Job *job, int part, int stage_set) noexcept nogil:
    """Points a thread's copy of the job at one part's buffers."""
    job.stages += stage_set * job.model.n_layers
    job.row_weight += part * job.row_stride
    job.row_loss += part * job.row_stride


cdef aux_forward layer_to_run(const Job *job, const Step *step, int l) noexcept nogil:
    cdef aux_forward layer
    layer.layer, layer.position, layer.tiles, layer.draw = &job.stages[l].layer, l + 1, job.tiles, &step.draw
    layer.input, layer.output, layer.slope = job.stages[l].input, job.stages[l].output, job.stages[l].delta
    layer.only_inputs = aux_span(0, 0)
    if job.stages[l].relu_gain:
        layer.slope.data = NULL
    layer.raw = l == job.model.n_layers - 1 and not job.loss.has_slope
    return layer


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
    if l == 0:
        layer.foreseen = job.foreseen
    layer.input, layer.delta = stage.input, stage.delta
    layer.input_delta = job.stages[l - 1].delta if l else aux_block(NULL, 0)
    layer.relu_gain = job.stages[l - 1].relu_gain if l else NULL
    layer.groups, layer.shares = stage.panel_groups, aux_block(job.shares, aux_stride(layer.inputs))
    layer.row_weight, layer.variance_loss = job.row_weight, job.variance_loss
    layer.variance_ratio = job.model.variance_ratio if job.marginalize and l == job.model.n_layers - 1 else NULL
    return layer


cdef inline void balance_layer(Worker *me, const Stage *stage, LayerPlan *plan) noexcept nogil:
    cdef BackwardCuts *back = &plan.backward_cuts
    plan.forward_scale = balance(me, &plan.forward_cuts.output.columns, stage.panel_groups)
    plan.backward_scale = balance(me, &back.delta.columns, stage.panel_groups)
    if not (plan.backward_scale or stage.panel_groups or stage.input_groups):
        plan.backward_scale = balance(me, &back.input.columns, 0)
        back.passed_back = back.input


cdef void plan_layers(Worker *me) noexcept nogil:
    cdef Job *job = &me.job
    cdef int l, rows = me.step.rows, threads = me.team.size, index = me.team.index
    cdef block_cut made = by_rows(rows, job.model.layers[0].inputs, threads)
    cdef const Stage *stage
    cdef LayerPlan *plan
    cdef bint may_cut_panels, weights_may_cross, has_one_reader
    cdef bint lines_travel_far = threads > 1 and job.split == WHOLE and not job.cores_are_close
    me.own_rows = span_of(made.rows, index)
    for l in range(job.model.n_layers):
        plan, stage = &me.plans[l], &job.stages[l]
        plan.forward, plan.backward = layer_to_run(job, &me.step, l), layer_to_run_back(job, &me.step, l)
        plan.forward_cuts = forward_cuts(&stage.layer, stage.input_groups, stage.panel_groups, rows, threads)
        # By panels, each thread sorts all of a sparse input's entries, which a narrow layer does not repay.
        may_cut_panels = l == 0 and (stage.input.dense.data or stage.layer.units > 2 * AUX_PANEL)
        plan.backward_cuts = backward_cuts(&stage.layer, stage.input_groups, stage.panel_groups, may_cut_panels, rows,
                                           threads)
        balance_layer(me, stage, plan)
        plan.probed_rows, plan.probed_inputs = span_of(made.rows, index), span_of(made.columns, index)
        plan.probed_rows.end = min(plan.probed_rows.end, AUX_PROBED_ROWS)
        plan.input_made, made = made, plan.forward_cuts.output
        plan.rows, plan.units = span_of(made.rows, index), span_of(made.columns, index)
        plan.updated_inputs = span_of(plan.backward_cuts.input.columns, index)
        plan.updated_units = span_of(plan.backward_cuts.delta.columns, index)
        plan.has_choice_of_tiles = stage.input.dense.data and not stage.layer.by_unit
        # Sparse input reads few of its weights.
        weights_may_cross = lines_travel_far and plan.has_choice_of_tiles and not stage.missed
        has_one_reader = plan.forward_cuts.ways == threads or rows == 1
        plan.takes_weights = weights_may_cross and has_one_reader and plan.rows.begin < plan.rows.end
        plan.evicts_weights = weights_may_cross and not has_one_reader


cdef void plan_step(Worker *me) noexcept nogil:
    """Plans steps of me.step.rows rows. `me` has a fresh copy of the job, or of a part of it."""
    if 1 < me.team.size <= me.job.copies and not me.job.cores_are_close:
        take_part(&me.job, 0, me.team.index)
        me.job.shares += me.team.index * me.job.shares_size
    else:
        me.job.boxes = NULL
    plan_layers(me)
