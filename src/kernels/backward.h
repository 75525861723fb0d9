/* One layer backward. A single visit to the weights gives the input gradient and the weight gradient and applies the
 * optimizer, so the weight gradient is stored only where that is the optimizer's job. */

/* At most AUX_UNIT_BLOCK inputs. */
static void sweep_dense(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  int count = inputs.end - inputs.begin, padded = (count + LANES - 1) & -LANES;
  bool streams = aux_streams_weights(pass->inputs, pass->units);
  bool stores = pass->update->kind == AUX_STORE_GRADIENT, adds = pass->update->adds;
  const aux_block input = pass->input.dense, below = pass->input_delta;
  aux_block transposed = {scratch, AUX_UNIT_BLOCK}, passed = {scratch + 2 * BLOCK, AUX_UNIT_BLOCK};

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    aux_block gradient = {stores ? state_row(&panel, inputs.begin) : scratch + BLOCK, panel.width};
    uintptr_t next_weights =
        (uintptr_t)weight_row(&panel, inputs.begin) + aux_panel_offset(pass->inputs, AUX_PANEL) * sizeof(float);
    if (below.data) {
      int outputs = aux_min(AUX_PANEL, pass->units - first);
      /* With few inputs, there is too little arithmetic on each delta to hide its fetch. */
      aux_block next_delta = {0};
      if (count < AUX_UNIT_BLOCK) next_delta = panel_after(pass->delta, pass->rows, first, units.end);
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
                                      .next_panel = next_delta,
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
                                           .start = adds ? gradient.data : zero_row,
                                           .start_row = adds ? gradient.stride : 0,
                                           .c = gradient,
                                           .next = streams ? state_row(&panel, inputs.begin) : NULL,
                                           .next_floats = (size_t)(count * panel.state_width)},
                           false);
    for (int i = inputs.begin; panel.missed && i < inputs.end; i++)
      if (panel.missed[i]) replay_missed_steps(pass->update, &panel, i);
    if (!stores) update_rows(pass->update, &panel, inputs, gradient);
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
  tile_costs costs = {.listing = 1.2f, .per_entry = 3, .per_entry_vector = 2.2f, .dense_vector = 1};
  if (pass->input_delta.data)
    costs = (tile_costs){.listing = 1.5f, .per_entry = 8, .per_entry_vector = 2.9f, .dense_vector = 2};
  /* Only the sparse tile hides the update's trips to memory behind a few rows' arithmetic. */
  costs.dense_extra_rows = aux_streams_weights(pass->inputs, pass->units) ? 22 : 3;
  aux_block input = pass->input.dense;
  bool thin = input.data && !pass->missed && (pass->variance_ratio || pass->units <= AUX_THIN_UNITS);
  float break_even = thin ? 0 : break_even_density(pass->tiles, costs, pass->rows, pass->units);
  bool sparse = !input.data || pass->density < break_even;
  int step = sparse ? aux_sweep_inputs(pass->rows) : AUX_UNIT_BLOCK;
  for (int first = inputs.begin; first < inputs.end; first += step) {
    aux_span some = {first, aux_min(first + step, inputs.end)};
    if (sparse) sweep_sparse(pass, some, units, scratch);
    else if (thin) sweep_thin(pass, some, units, scratch);
    else sweep_dense(pass, some, units, scratch);
  }
}
