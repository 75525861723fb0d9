/* The end of passing a gradient back. It is summed over each group of panels, then over the groups, so that threads
 * can take a group each and get the bits that one thread would. */

/* The delta of the layer below, given the gradient of its activations. `at` holds its slope unless it is a ReLU. */
INLINE void store_delta(float *at, vec gradient, vec activation, const float *relu_gain, int unit) {
  vstore(at, relu_gain ? vkeep(activation > 0, gradient * vload(relu_gain + unit)) : gradient * vload(at));
}

typedef struct {
  bool starts, ends; /* whether the panel is its group's first, or last */
  aux_block sums;    /* the group's, from the first of the sweep's inputs */
} panel_group;

/* The group of the panel at `first`. A layer's only group keeps its sums in `scratch`. */
INLINE panel_group group_of_panel(const aux_backward *pass, int first, aux_span inputs, aux_block scratch) {
  if (pass->groups < 2) return (panel_group){first == 0, first + AUX_PANEL >= pass->units, scratch};
  const int group = aux_part_of(first / AUX_PANEL, (pass->units + AUX_PANEL - 1) / AUX_PANEL, pass->groups);
  const aux_span units = aux_share(pass->units, AUX_PANEL, group, pass->groups);
  return (panel_group){first == units.begin, first + AUX_PANEL >= units.end,
                       strip_at(pass->shares, group * pass->rows, inputs.begin)};
}

INLINE void store_deltas(const aux_backward *shared, aux_span inputs, aux_block sums, int groups) {
  const aux_backward pass = *shared;
  enum { ROWS_AHEAD = 8 };
  for (int row = 0; row < pass.rows; row++) {
    if (row + ROWS_AHEAD < pass.rows) /* another core may have read these lines */
      prefetch_to_write(aux_row(pass.input_delta, row + ROWS_AHEAD) + inputs.begin, inputs.end - inputs.begin);
    for (int unit = inputs.begin; unit < inputs.end; unit += LANES) {
      vec sum = vload(aux_row(sums, row) + unit - inputs.begin);
      for (int group = 1; group < groups; group++)
        sum += vload(aux_row(sums, group * pass.rows + row) + unit - inputs.begin);
      store_delta(aux_row(pass.input_delta, row) + unit, sum, vload(aux_row(pass.input.dense, row) + unit),
                  pass.relu_gain, unit);
    }
  }
}

static void finish_only_group(const aux_backward *pass, aux_span inputs, aux_block sums) {
  if (pass->input_delta.data && pass->groups < 2) store_deltas(pass, inputs, sums, 1);
}

static void finish_deltas(const aux_backward *pass, aux_span inputs) {
  store_deltas(pass, inputs, strip_at(pass->shares, 0, inputs.begin), pass->groups);
}
