/* The backward pass of a batch of a few rows. The update is most of the work, so zeros are not worth listing, nor the
 * weights worth transposing. */

static void sweep_short(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  const int count = inputs.end - inputs.begin;
  const aux_block passed = {scratch + pass->rows * DOTS_STRIDE, aux_stride(count)};
  visit_plan plan = {.count = count, .dense = strip_at(pass->input.dense, 0, inputs.begin),
                     .rows = pass->rows, .strip_step = VISIT_STRIP, .dots = pass->input_delta.data ? scratch : NULL};
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = panel_from(view_panel(pass, first), inputs.begin);
    const panel_group group = group_of_panel(pass, first, inputs, passed);
    plan.delta = strip_at(pass->delta, 0, first);
    update_biases(pass, inputs, first);
    replay_missed_rows(pass->update, &panel, (aux_span){0, count});
    if (!plan.dots) visit_unlisted(pass->update, &panel, &plan, (aux_span){0, count});
    for (int i = 0; plan.dots && i < count; i += LANES) {
      visit_unlisted(pass->update, &panel, &plan, (aux_span){i, aux_min(i + LANES, count)});
      for (int row = 0; row < pass->rows; row++) {
        float *so_far = aux_row(group.sums, row) + i;
        vec sum = vkeep(vlanes() < count - i, vsum_each(plan.dots + row * DOTS_STRIDE));
        vstore(so_far, group.starts ? sum : vload(so_far) + sum);
      }
    }
  }
  finish_only_group(pass, inputs, passed);
}
