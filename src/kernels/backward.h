/* One layer backward. A single visit to the weights gives the input gradient and the weight gradient and applies the
 * optimizer, so the weight gradient is never stored. */

INLINE aux_block stored_slope(const aux_backward *pass) { return pass->relu_gain ? (aux_block){0} : pass->input_delta; }

/* `visits` names the inputs to update, counted from `first_input`. */
INLINE void visit_panel(const bool PASS_BACK, const aux_backward *pass, panel_view panel, const aux_lists *by_unit,
                        float *dots, int first_input, const int32_t *visits, int count) {
  enum { VISITS_AHEAD = 7 };
  const aux_update update = *pass->update;
  bool streams = aux_streams_weights(pass->inputs, pass->units);
  for (int visit = 0; visit < count; visit++) {
    int i = visits[visit], at = by_unit->begin[i];
    uintptr_t later_state = 0;
    if (streams && visit + VISITS_AHEAD < count) {
      int later = first_input + visits[visit + VISITS_AHEAD];
      prefetch_to_write(weight_row(&panel, later), panel.width);
      later_state = (uintptr_t)state_row(&panel, later);
    }
    _Alignas(CACHE_LINE) float gradient[AUX_PANEL];
    sparse_product product = {.index = by_unit->index + at, .value = by_unit->value + at, .count = by_unit->end[i] - at,
                              .rows = pass->delta.data + panel.first, .stride = pass->delta.stride, .start = zero_row,
                              .out = gradient, .with = weight_row(&panel, first_input + i), .dots = dots + at};
    multiply_sparse(PASS_BACK, &product, panel.width, NULL);
    update_row(&update, &panel, first_input + i, gradient, update.keep, later_state);
  }
}

/* Cells that are not listed have a slope of zero, which is their delta too. */
static void scatter_delta(const aux_backward *pass, aux_span inputs, const aux_lists *by_unit, const float *dots) {
  const aux_block below = pass->input_delta;
  const float *gain = pass->relu_gain;
  for (int row = 0; gain && row < pass->rows; row++)
    for (int unit = inputs.begin; unit < inputs.end; unit += LANES) vstore(aux_row(below, row) + unit, vsplat(0));
  for (int unit = inputs.begin; unit < inputs.end; unit++)
    for (int e = by_unit->begin[unit - inputs.begin], end = by_unit->end[unit - inputs.begin]; e < end; e++) {
      float *at = aux_row(below, by_unit->index[e]) + unit;
      *at = dots[e] * (gain ? gain[unit] : *at);
    }
}

static void sweep_sparse(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  int count = inputs.end - inputs.begin, visited = 0;
  size_t room = (size_t)count * (size_t)aux_padded(pass->rows);
  aux_lists by_unit = take_lists(&scratch, count, room);
  float *dots = scratch;
  int32_t *visits = (int32_t *)(dots + room);
  scratch = dots + room + aux_padded(count);
  aux_block below = pass->input_delta;
  if (pass->input.dense.data)
    list_dense_by_unit(pass->input.dense, stored_slope(pass), pass->rows, inputs, &by_unit, scratch);
  else list_sparse_by_unit(&pass->input.lists, pass->rows, inputs, &by_unit, scratch);
  if (below.data) memset(dots, 0, (size_t)by_unit.end[count - 1] * sizeof *dots);

  for (int i = 0; i < count; i++) visits[visited] = i, visited += !pass->missed || by_unit.end[i] > by_unit.begin[i];
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    if (below.data) visit_panel(true, pass, panel, &by_unit, dots, inputs.begin, visits, visited);
    else visit_panel(false, pass, panel, &by_unit, dots, inputs.begin, visits, visited);
    for (int i = 0; visited < count && i < count; i++)
      panel.missed[inputs.begin + i] += by_unit.end[i] == by_unit.begin[i];
  }
  if (below.data) scatter_delta(pass, inputs, &by_unit, dots);
}

/* At most AUX_UNIT_BLOCK inputs. */
static void sweep_dense(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  int count = inputs.end - inputs.begin, padded = (count + LANES - 1) & -LANES;
  bool streams = aux_streams_weights(pass->inputs, pass->units);
  const aux_block input = pass->input.dense, below = pass->input_delta;
  aux_block transposed = {scratch, AUX_UNIT_BLOCK}, passed = {scratch + 2 * BLOCK, AUX_UNIT_BLOCK};

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    aux_block gradient = {scratch + BLOCK, panel.width};
    uintptr_t next_weights =
        (uintptr_t)weight_row(&panel, inputs.begin) + aux_panel_offset(pass->inputs, AUX_PANEL) * sizeof(float);
    if (below.data) {
      int outputs = aux_min(AUX_PANEL, pass->units - first);
      transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, transposed);
      multiply_dense(&(dense_product){.rows = pass->rows,
                                      .depth = outputs,
                                      .width = padded,
                                      .a = pass->delta.data + first,
                                      .a_row = pass->delta.stride,
                                      .a_step = 1,
                                      .b = transposed.data,
                                      .b_step = transposed.stride,
                                      .start = first ? passed.data : zero_row,
                                      .start_row = first ? passed.stride : 0,
                                      .c = passed,
                                      .next = streams ? (const float *)next_weights : NULL,
                                      .next_floats = (size_t)count * AUX_PANEL});
    }
    multiply_dense_blocked((dense_product){.rows = count,
                                           .depth = pass->rows,
                                           .width = panel.width,
                                           .a = input.data + inputs.begin,
                                           .a_row = 1,
                                           .a_step = input.stride,
                                           .b = pass->delta.data + first,
                                           .b_step = pass->delta.stride,
                                           .start = zero_row,
                                           .c = gradient,
                                           .next = streams ? state_row(&panel, inputs.begin) : NULL,
                                           .next_floats = (size_t)(count * panel.state_width)},
                           false);
    for (int i = inputs.begin; panel.missed && i < inputs.end; i++)
      if (panel.missed[i]) replay_missed_steps(pass->update, &panel, i);
    update_rows(pass->update, &panel, inputs, gradient);
  }
  for (int row = 0; below.data && row < pass->rows; row++)
    for (int unit = inputs.begin; unit < inputs.end; unit += LANES)
      store_delta(aux_row(below, row) + unit, vload(aux_row(passed, row) + unit - inputs.begin),
                  vload(aux_row(input, row) + unit), pass->relu_gain, unit);
}

/* `inputs` starts at a multiple of AUX_PAD and `units` at a panel. Passing the gradient back takes all units.
 * The two tiles sum the input gradient in different orders, so the choice looks at the whole layer, not the range. */
static void backward(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  if (inputs.begin >= inputs.end || units.begin >= units.end) return;
  tile_costs costs = {.listing = 1.2f, .per_entry = 5, .per_entry_vector = 2.2f, .dense_vector = 1};
  if (pass->input_delta.data)
    costs = (tile_costs){.listing = 1.5f, .per_entry = 12, .per_entry_vector = 3.2f, .dense_vector = 2};
  /* Only the sparse tile hides the update's trips to memory behind a few rows' arithmetic. */
  costs.dense_extra_rows = aux_streams_weights(pass->inputs, pass->units) ? 22 : 3;
  aux_block input = pass->input.dense;
  bool thin = input.data && !pass->missed && (pass->variance_ratio || pass->units <= THIN_UNITS);
  bool sparse = !input.data || (!thin && sparse_is_cheaper(pass->tiles, costs, input, (aux_span){0, pass->rows},
                                                           pass->inputs, pass->units));
  int step = sparse ? aux_sweep_inputs(pass->rows) : AUX_UNIT_BLOCK;
  for (int first = inputs.begin; first < inputs.end; first += step) {
    aux_span some = {first, aux_min(first + step, inputs.end)};
    if (sparse) sweep_sparse(pass, some, units, scratch);
    else if (thin) sweep_thin(pass, some, units, scratch);
    else sweep_dense(pass, some, units, scratch);
  }
}
