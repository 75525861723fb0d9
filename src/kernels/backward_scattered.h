/* The backward pass of a narrow first layer on CSR input. Each entry adds to its input's gradient at once, which costs
 * less than sorting the entries by input. The bits are those of the sparse sweep. */

INLINE void scatter_entries(const int WIDTH, const aux_backward *pass, aux_span inputs, float *gradient) {
  const aux_lists lists = pass->input.lists;
  for (int row = 0; row < pass->rows; row++) {
    vec delta[AUX_PANEL / LANES];
    UNROLL for (int j = 0; j < WIDTH; j += LANES) delta[j / LANES] = vload(aux_row(pass->delta, row) + j);
    const int end = lists.end[row];
    for (int e = find_entry(&lists, row, inputs.begin); e < end && lists.index[e] < inputs.end; e++) {
      float *sum = gradient + (lists.index[e] - inputs.begin) * WIDTH;
      const vec value = vsplat(lists.value[e]);
      UNROLL for (int j = 0; j < WIDTH; j += LANES) vstore(sum + j, vfma(value, delta[j / LANES], vload(sum + j)));
    }
  }
}

/* The layer is one panel. */
static void sweep_scattered(const aux_backward *pass, aux_span inputs, float *scratch) {
  const panel_view panel = view_panel(pass, 0);
  memset(scratch, 0, (size_t)((inputs.end - inputs.begin) * panel.width) * sizeof(float));
  UNROLL for (int width = AUX_PAD; width <= AUX_PANEL; width += AUX_PAD)
    if (panel.width == width) scatter_entries(width, pass, inputs, scratch);
  update_biases(pass, inputs, 0);
  update_rows(pass->update, &panel, inputs, (aux_block){scratch, panel.width});
}
