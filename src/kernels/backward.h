/* One layer backward. A single visit to the weights gives the input gradient and the weight gradient and applies the
 * optimizer, so the weight gradient is stored only where that is the optimizer's job. */

/* At most AUX_UNIT_BLOCK inputs. The same thread goes on with those up to `end`. */
static void sweep_dense(const aux_backward *pass, aux_span inputs, int end, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  int count = inputs.end - inputs.begin;
  bool stores = pass->update->kind == AUX_STORE_GRADIENT, adds = pass->update->adds;
  const aux_block input = pass->input.dense, below = pass->input_delta;
  const aux_block transposed = {scratch + BLOCK, aux_stride(AUX_UNIT_BLOCK)};
  const aux_block passed = {aux_row(transposed, AUX_PANEL), AUX_UNIT_BLOCK};

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    aux_block gradient = {stores ? state_row(&panel, inputs.begin) : scratch, panel.width};
    const bool is_last = first + AUX_PANEL >= units.end;
    const panel_view next = view_panel(pass, is_last ? units.begin : first + AUX_PANEL);
    const int next_input = is_last ? inputs.end : inputs.begin, next_count = aux_min(count, end - next_input);
    if (below.data) {
      int outputs = aux_min(AUX_PANEL, pass->units - first);
      /* With few inputs, there is too little arithmetic on each delta to hide its fetch. Otherwise the inputs and their
       * slopes are what comes next. */
      strip_pair strips = {0};
      if (count < AUX_UNIT_BLOCK) strips = panel_after(pass->delta, pass->rows, first, units.end);
      else if (first == units.begin)
        strips = (strip_pair){input.data + inputs.begin, below.data + inputs.begin, input.stride};
      const panel_group group = group_of_panel(pass, first, inputs, passed);
      transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, transposed);
      multiply_dense(&(dense_product){.rows = pass->rows,
                                      .depth = outputs,
                                      .width = used_width(count, 0),
                                      .a = pass->delta.data + first,
                                      .a_row = pass->delta.stride,
                                      .a_step = 1,
                                      .b = transposed.data,
                                      .b_step = transposed.stride,
                                      .start = group.starts ? zero_row : group.sums.data,
                                      .start_row = group.starts ? 0 : group.sums.stride,
                                      .c = group.sums,
                                      .next_strips = strips,
                                      .next = next_count ? weight_row(&next, next_input) : NULL,
                                      .next_floats = (size_t)(next_count * next.width)});
    }
    multiply_dense_blocked(&(dense_product){.rows = count,
                                            .depth = pass->rows,
                                            .width = panel.used,
                                            .a = input.data + inputs.begin,
                                            .a_row = 1,
                                            .a_step = input.stride,
                                            .b = pass->delta.data + first,
                                            .b_step = pass->delta.stride,
                                            .start = adds ? gradient.data : zero_row,
                                            .start_row = adds ? gradient.stride : 0,
                                            .c = gradient,
                                            .next = state_row(&panel, inputs.begin),
                                            .next_floats = (size_t)(count * panel.state_width)},
                           false);
    update_biases(pass, inputs, first);
    replay_missed_rows(pass->update, &panel, inputs);
    if (!stores) update_rows(pass->update, &panel, inputs, gradient);
  }
  finish_only_group(pass, inputs, passed);
}

/* `inputs` starts at a multiple of AUX_PAD and `units` at a panel. Passing the gradient back takes whole groups,
 * and a layer that the thin sweep takes has none. */
static void backward(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  if (inputs.begin >= inputs.end || units.begin >= units.end) return;
  const sweep_kind sweep = choose_sweep(pass);
  const int step = sweep == SPARSE_SWEEP || sweep == SHORT_SWEEP ? aux_sweep_inputs(pass->rows) : AUX_UNIT_BLOCK;
  for (int first = inputs.begin; first < inputs.end; first += step) {
    aux_span some = {first, aux_min(first + step, inputs.end)};
    switch (sweep) {
    case SPARSE_SWEEP: sweep_sparse(pass, some, units, scratch); break;
    case THIN_SWEEP: sweep_thin(pass, some, units, scratch); break;
    case SHORT_SWEEP: sweep_short(pass, some, units, scratch); break;
    case DENSE_SWEEP: sweep_dense(pass, some, inputs.end, units, scratch);
    }
  }
}
