"""The passes of a training step, as a whole team runs them. slices.pyx and panels.pyx share them out in other ways.

Each value has one writer and each sum a fixed order, so any number of threads gives the same bits. Small layers are
split by rows, which carries a thread from the input to the loss without waiting. Large ones are split by panels of
weights, so that each weight is read once. The backward pass is split by the rows of the weights. With a short batch,
some layers are cut into groups instead: see plan_groups. cuts.pxd has the ranges. Where threads have their own copies
of the blocks, each pass first hands over what the next needs: see relay.h.
"""

from auxcore._core.balance cimport effort_clock
from auxcore._core.cuts cimport *
from auxcore._core.engine cimport *
from auxcore._core.job cimport FORWARD_ROWS, LayerPlan, Stage
from auxcore._core.next_batch cimport fetch_some
from auxcore._core.plan cimport layer_to_update
from auxcore._core.relay cimport *
from auxcore._core.team cimport team_wait
from auxcore._core.weight_lines cimport evict_weights, take_weights


cdef void catch_up(Worker *me, bint everything) noexcept nogil:
    """Replays the first layer's postponed updates from before this step."""
    cdef LayerPlan *first = me.plans
    first.backward.update = me.step.update
    me.job.kernels.catch_up(&first.backward, first.updated_inputs, first.updated_units, everything)


cdef void read_batch(const Worker *me) noexcept nogil:
    cdef const aux_model *model = me.job.model
    cdef const aux_batch *batch = &me.job.stages[0].input
    me.job.kernels.gather(model, &me.job.input, me.step.selection, me.own_rows, batch)
    me.job.kernels.corrupt_input(&model.input_noise, model.layers[0].inputs, &me.step.draw, me.own_rows, batch)


cdef void apply_loss(const Worker *me) noexcept nogil:
    cdef const Job *job = &me.job
    cdef const Stage *last = &job.stages[job.model.n_layers - 1]
    cdef int row
    for row in range(me.own_rows.begin, me.own_rows.end):
        job.row_weight[row] = <float>1 / me.step.batch_rows
        if job.sample_weight:
            job.row_weight[row] *= job.sample_weight[aux_selected(me.step.selection, row)]
    job.kernels.loss(&job.loss, me.step.selection, me.own_rows, last.output, job.row_weight, last.delta, job.row_loss,
                     me.scratch)


cdef inline void run_rows(const Worker *me, const aux_forward *layer, aux_span rows, aux_span units) noexcept nogil:
    cdef aux_span some = aux_span(0, rows.begin)
    while some.end < rows.end:
        some = aux_span(some.end, min(rows.end, some.end + FORWARD_ROWS))
        me.job.kernels.forward(layer, some, units, me.scratch)


cdef inline void tally_input(const Worker *me, int l) noexcept nogil:
    """Counts this thread's share of the non-zeros by which all threads choose the same tile for going back."""
    cdef const LayerPlan *plan = &me.plans[l]
    cdef int nonzeros = me.job.kernels.count_nonzeros(plan.forward.input.dense, plan.probed_rows, plan.probed_inputs)
    me.job.tallies[me.team.index * me.job.tally_stride + l] = nonzeros


cdef inline float tallied_density(const Worker *me, int l) noexcept nogil:
    cdef int member, nonzeros = 0
    for member in range(me.team.size):
        nonzeros += me.job.tallies[member * me.job.tally_stride + l]
    return aux_density(nonzeros, me.step.rows, me.plans[l].backward.inputs)


cdef void take_others_weights(const LayerPlan *plan, const aux_team *team) noexcept nogil:
    cdef int other
    for other in range(team.size):
        if other != team.index:
            take_weights(plan.forward.layer, span_of(plan.backward_cuts.input.columns, other),
                         overlap(plan.units, span_of(plan.backward_cuts.delta.columns, other)))


cdef void forward_by_inputs(const Worker *me, const LayerPlan *plan, int groups, relay *link) noexcept nogil:
    cdef aux_forward share = plan.forward
    cdef aux_block shares = aux_block(me.job.shares, share.output.stride)
    cdef int group, rows = me.step.rows, stride = shares.stride, ways = plan.forward_cuts.ways, threads = me.team.size
    # For handing over, a group's whole share counts as one row.
    cdef block_cut made = block_cut(side_by_side(groups, 1, ways), between_teams(rows * stride, stride, ways, threads))
    cdef aux_span own = span_of(made.rows, me.team.index)
    share.raw = True
    for group in range(own.begin, own.end):
        share.only_inputs = aux_share(share.layer.inputs, AUX_PANEL, group, groups)
        share.output.data = aux_row(shares, group * rows)
        run_rows(me, &share, span_of(plan.forward_cuts.input.rows, me.team.index), plan.units)
    hand_over(link, aux_block(shares.data, rows * stride), made,
              block_cut(uncut(groups), side_by_side(rows * stride, stride, threads)))
    meet(link)
    me.job.kernels.add_scores(&plan.forward, plan.rows, shares, groups, rows)


cdef void forward_pass(Worker *me, relay *link) noexcept nogil:
    cdef const LayerPlan *plan = me.plans
    cdef block_cut held = plan.input_made, for_loss
    cdef int l, groups
    cdef double start
    cdef bint must_meet = plan.backward.missed != NULL

    read_batch(me)
    if must_meet:
        held = plan.backward_cuts.input
        hand_over(link, plan.forward.input.dense, plan.input_made, held)
        meet(link)
        catch_up(me, False)

    for l in range(me.job.model.n_layers):
        plan, groups = &me.plans[l], me.job.stages[l].input_groups
        if plan.has_choice_of_tiles:
            tally_input(me, l)
        if must_meet or plan.forward_cuts.ways > 1 or groups:
            hand_over_rest(link, plan.forward.input.dense, plan.input_made, plan.forward_cuts.input, held)
            meet(link)
        fetch_some(&me.fetcher)
        if groups:
            forward_by_inputs(me, plan, groups, link)
        else:
            start = effort_clock(plan.forward_scale)
            run_rows(me, &plan.forward, plan.rows, plan.units)
            me.effort += effort_clock(plan.forward_scale) - start
            if plan.takes_weights:
                take_others_weights(plan, &me.team)
        held = plan.forward_cuts.output
        must_meet = held.columns.parts > 1
    if must_meet:
        for_loss = by_rows(me.step.rows, held.columns.count, me.team.size)
        hand_over(link, plan.forward.output, held, for_loss)
        if me.job.loss.has_slope:
            hand_over(link, plan.forward.slope, held, for_loss)
        meet(link)
    apply_loss(me)


cdef void hand_over_for_going_back(const Worker *me, int l, relay *link) noexcept nogil:
    """Brings a layer's deltas, its input and its input's slope to the threads that go back through them."""
    cdef const LayerPlan *plan = &me.plans[l]
    cdef const aux_backward *layer = &plan.backward
    cdef block_cut deltas_made = by_rows(layer.rows, layer.units, me.team.size), wanted = plan.backward_cuts.input
    if l + 1 < me.job.model.n_layers:
        deltas_made = me.plans[l + 1].backward_cuts.passed_back
    hand_over(link, layer.delta, deltas_made, plan.backward_cuts.delta)
    if not layer.relu_gain:
        hand_over(link, layer.input_delta, plan.input_made, wanted)
    if not layer.missed:  # or catching up has brought it
        hand_over_rest(link, layer.input.dense, plan.input_made, wanted, plan.forward_cuts.input)


cdef void add_groups_deltas(const Worker *me, const LayerPlan *plan, relay *link) noexcept nogil:
    cdef const BackwardCuts *cuts = &plan.backward_cuts
    cdef int rows = plan.backward.groups * me.step.rows
    cdef axis_cut groups = cuts.delta.columns  # a group has a batch of rows here, as it has some panels there
    groups.count, groups.grain = rows, me.step.rows
    hand_over(link, plan.backward.shares, block_cut(groups, cuts.input.columns),
              block_cut(uncut(rows), cuts.passed_back.columns))
    meet(link)
    me.job.kernels.finish_deltas(&plan.backward, span_of(cuts.passed_back.columns, me.team.index))


cdef void backward_pass(Worker *me, relay *link) noexcept nogil:
    cdef LayerPlan *plan
    cdef int l
    cdef double start
    for l in range(me.job.model.n_layers - 1, -1, -1):
        plan = &me.plans[l]
        if link.boxes:
            hand_over_for_going_back(me, l, link)
        meet(link)
        plan.backward.update = me.step.update
        if plan.has_choice_of_tiles:
            plan.backward.density = tallied_density(me, l)
        if plan.evicts_weights:
            evict_weights(plan.forward.layer, plan.updated_inputs, plan.updated_units)
        fetch_some(&me.fetcher)
        start = effort_clock(plan.backward_scale)
        me.job.kernels.backward(&plan.backward, plan.updated_inputs, plan.updated_units, me.scratch)
        me.effort += effort_clock(plan.backward_scale) - start
        if plan.backward.groups:
            add_groups_deltas(me, plan, link)


cdef void train_step(Worker *me) noexcept nogil:
    """The caller has planned it, and waits for the team before the next."""
    cdef relay link
    open_relay(&link, &me.team, me.job.boxes, me.job.box_size)
    forward_pass(me, &link)
    backward_pass(me, &link)


cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil:
    cdef aux_backward layer
    cdef int l
    team_wait(me)
    for l in range(job.model.n_layers):
        layer = layer_to_update(job, step, l)
        layer.average = job.stages[l].average
        job.kernels.limit_norms(&layer, aux_share(layer.units, AUX_PANEL, (me.index + l) % me.size, me.size),
                                job.max_norm)
