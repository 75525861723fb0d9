/* One layer backward. A single visit to the weights gives the input gradient and the weight gradient and applies the
 * optimizer, so the weight gradient is never stored. */

/* `visits` names the inputs to update, counted from `first_input`. */
INLINE void visit_panel(const bool PASS_BACK, const aux_backward *pass, panel_view panel, const aux_lists *by_unit,
                        float *dots, int first_input, const int32_t *visits, int count) {
  enum { VISITS_AHEAD = 4 };
  const aux_update update = *pass->update;
  bool streams = streams_weights(pass->inputs, pass->units);
  for (int visit = 0; visit < count; visit++) {
    int i = visits[visit], at = by_unit->begin[i];
    uintptr_t later_state = 0;
    if (streams && visit + VISITS_AHEAD < count) {
      int later = first_input + visits[visit + VISITS_AHEAD];
      for (int j = 0; j < panel.width; j += AUX_PAD) prefetch_to_l2((uintptr_t)(weight_row(&panel, later) + j));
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

static void sweep_sparse(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  int count = inputs.end - inputs.begin, visited = 0;
  size_t room = (size_t)count * (size_t)aux_padded(pass->rows);
  aux_lists by_unit = take_lists(&scratch, count, room);
  float *dots = scratch;
  int32_t *visits = (int32_t *)(dots + room);
  scratch = dots + room + aux_padded(count);
  aux_block below = pass->input_delta;
  if (pass->input.dense.data) list_dense_by_unit(pass->input.dense, below, pass->rows, inputs, &by_unit, scratch);
  else list_sparse_by_unit(&pass->input.lists, pass->rows, inputs, &by_unit, scratch);
  if (below.data) memset(dots, 0, (size_t)by_unit.end[count - 1] * sizeof *dots);

  bool skips = may_skip_rows(pass->update);
  for (int i = 0; i < count; i++) visits[visited] = i, visited += !skips || by_unit.end[i] > by_unit.begin[i];
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    if (below.data) visit_panel(true, pass, panel, &by_unit, dots, inputs.begin, visits, visited);
    else visit_panel(false, pass, panel, &by_unit, dots, inputs.begin, visits, visited);
    int32_t *idle = panel.idle + inputs.begin;
    for (int i = 0; visited < count && i < count; i++) idle[i] += (by_unit.end[i] == by_unit.begin[i]) & (idle[i] < INT32_MAX);
  }
  /* Cells that are not listed have a slope of zero, which is their delta too. */
  for (int i = 0; below.data && i < count; i++)
    for (int e = by_unit.begin[i]; e < by_unit.end[i]; e++) aux_row(below, by_unit.index[e])[inputs.begin + i] *= dots[e];
}

/* gradient[i][j] = sum_b input[b][i] delta[b][j] for a block of inputs and a panel. */
static void weight_gradient(const aux_backward *pass, aux_span inputs, const panel_view *panel, aux_block gradient,
                            float *scratch) {
  int count = inputs.end - inputs.begin;
  aux_block input = {pass->input.dense.data + inputs.begin, pass->input.dense.stride};
  aux_block delta = {pass->delta.data + panel->first, pass->delta.stride};
  /* Vectors run along whichever side fills them. */
  bool thin = pass->units <= THIN_UNITS;
  aux_block left = thin ? delta : input, right = thin ? input : delta, by_output = {scratch, AUX_UNIT_BLOCK};
  dense_product product = {.rows = thin ? pass->units : count, .depth = pass->rows,
                           .width = thin ? aux_padded(count) : panel->width, .a = left.data, .a_row = 1,
                           .a_step = left.stride, .b = right.data, .b_step = right.stride, .start = zero_row,
                           .c = thin ? by_output : gradient};
  if (streams_weights(pass->inputs, pass->units))
    product.next = state_row(panel, inputs.begin), product.next_floats = (size_t)(count * panel->state_width);
  multiply_dense_blocked(product, false);
  if (!thin) return;
  memset(gradient.data, 0, (size_t)(count * gradient.stride) * sizeof(float));
  for (int k = 0; k < pass->units; k++)
    for (int i = 0; i < count; i++) aux_row(gradient, i)[k] = aux_row(by_output, k)[i];
}

/* At most AUX_UNIT_BLOCK inputs. */
static void sweep_dense(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  const aux_update update = *pass->update;
  int count = inputs.end - inputs.begin, padded = (count + LANES - 1) & -LANES;
  bool streams = streams_weights(pass->inputs, pass->units);
  aux_block below = pass->input_delta, transposed = {scratch, AUX_UNIT_BLOCK}, passed = {scratch + 2 * BLOCK, AUX_UNIT_BLOCK};
  variance_term variance;
  if (pass->variance_ratio) begin_variance_term(pass, inputs, &variance);

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    aux_block gradient = {scratch + BLOCK, panel.width};
    uintptr_t next_weights = (uintptr_t)weight_row(&panel, inputs.begin) + aux_panel_offset(pass->inputs, AUX_PANEL) * sizeof(float);
    if (below.data) {
      int outputs = aux_min(AUX_PANEL, pass->units - first);
      transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, transposed);
      multiply_dense(&(dense_product){.rows = pass->rows, .depth = outputs, .width = padded, .a = pass->delta.data + first,
                                      .a_row = pass->delta.stride, .a_step = 1, .b = transposed.data, .b_step = transposed.stride,
                                      .start = first ? passed.data : zero_row, .start_row = first ? passed.stride : 0, .c = passed,
                                      .next = streams ? (const float *)next_weights : NULL, .next_floats = (size_t)count * AUX_PANEL});
      if (pass->variance_ratio) add_outgoing(&variance, transposed, outputs, count);
    }
    weight_gradient(pass, inputs, &panel, gradient, transposed.data);
    for (int i = 0; i < count; i++) {
      if (streams && !below.data)
        for (int j = 0; j < AUX_PANEL; j += AUX_PAD) prefetch_to_l2(next_weights), next_weights += CACHE_LINE;
      if (pass->variance_ratio)
        add_variance_gradient(&variance, i, weight_row(&panel, inputs.begin + i), aux_row(gradient, i), panel.width);
      update_row(&update, &panel, inputs.begin + i, aux_row(gradient, i), update.keep, 0);
    }
  }
  if (pass->variance_ratio) end_variance_term(pass, inputs, &variance, passed);
  for (int row = 0; below.data && row < pass->rows; row++)
    for (int i = 0; i < count; i += LANES) {
      float *at = aux_row(below, row) + inputs.begin + i;
      vstore(at, vload(at) * vload(aux_row(passed, row) + i));
    }
}

/* `inputs` starts at a multiple of AUX_PAD and `units` at a panel. Passing the gradient back takes all units.
 * The two tiles sum the input gradient in different orders, so the choice looks at the whole layer, not the range,
 * and not at the slopes, which other threads are overwriting. */
static void backward(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  static const tile_costs with_dots = {.listing = 1.5f, .per_entry = 12, .per_entry_vector = 3, .dense_vector = 2};
  static const tile_costs gradient_only = {.listing = 1.2f, .per_entry = 5, .per_entry_vector = 2, .dense_vector = 1};
  if (inputs.begin >= inputs.end || units.begin >= units.end) return;
  bool sparse = !pass->input.dense.data ||
                (!pass->variance_ratio && pass->units > THIN_UNITS &&
                 sparse_is_cheaper(pass->tiles, pass->input_delta.data ? with_dots : gradient_only, pass->input.dense,
                                   (aux_block){0}, (aux_span){0, pass->rows}, pass->inputs, pass->units));
  int step = sparse ? aux_sweep_inputs(pass->rows) : AUX_UNIT_BLOCK;
  for (int first = inputs.begin; first < inputs.end; first += step)
    (sparse ? sweep_sparse : sweep_dense)(pass, (aux_span){first, aux_min(first + step, inputs.end)}, units, scratch);
}
