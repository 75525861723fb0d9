/* The backward pass where inputs are mostly zero: a row of weights meets only the batch rows that use it. */

INLINE aux_block stored_slope(const aux_backward *pass) { return pass->relu_gain ? (aux_block){0} : pass->input_delta; }

/* A range of inputs, listed by unit. A large batch is cut into bands whose deltas fit in cache. */
typedef struct {
  aux_span inputs;
  int bands, band_rows;
  aux_lists lists;       /* of band s and input i: s * (inputs.end - inputs.begin) + i - inputs.begin */
  float *dots;           /* the input gradient of each entry */
  const int32_t *visits; /* the inputs to update, counted from inputs.begin */
  int n_visits;
  float *gradients; /* with several bands, a row for each input */
} sparse_sweep;

INLINE aux_lists lists_of_band(const sparse_sweep *sweep, int band) {
  int first = band * (sweep->inputs.end - sweep->inputs.begin);
  return (aux_lists){sweep->lists.begin + first, sweep->lists.end + first, sweep->lists.index, sweep->lists.value};
}

INLINE aux_block rows_from(aux_block block, int row) {
  return block.data ? (aux_block){aux_row(block, row), block.stride} : block;
}

/* The last band completes each row's gradient, and updates the row. */
INLINE void visit_panel(const bool PASS_BACK, const aux_backward *pass, panel_view panel, sparse_sweep sweep,
                        int band) {
  enum { VISITS_AHEAD = 7 };
  const aux_update update = *pass->update;
  const aux_lists by_unit = lists_of_band(&sweep, band);
  const aux_block delta = rows_from(pass->delta, band * sweep.band_rows);
  const bool streams = aux_streams_weights(pass->inputs, pass->units), last = band == sweep.bands - 1;
  for (int visit = 0; visit < sweep.n_visits; visit++) {
    int i = sweep.visits[visit], at = by_unit.begin[i], input = sweep.inputs.begin + i;
    uintptr_t later_state = 0;
    if (streams && visit + VISITS_AHEAD < sweep.n_visits) {
      int later = sweep.inputs.begin + sweep.visits[visit + VISITS_AHEAD];
      prefetch_to_write(weight_row(&panel, later), panel.width);
      if (panel.average) prefetch_to_write(average_row(&panel, later), panel.width);
      later_state = (uintptr_t)state_row(&panel, later);
    }
    float *gradient = sweep.gradients + (sweep.bands > 1 ? i * AUX_PANEL : 0);
    sparse_product product = {.index = by_unit.index + at, .value = by_unit.value + at, .count = by_unit.end[i] - at,
                              .rows = delta.data + panel.first, .stride = delta.stride,
                              .start = band ? gradient : zero_row, .out = gradient,
                              .with = weight_row(&panel, input), .dots = sweep.dots + at};
    multiply_sparse(PASS_BACK, &product, panel.width, NULL);
    if (last) update_row(&update, &panel, input, gradient, update.keep, later_state);
  }
}

/* Cells that are not listed have a slope of zero, which is their delta too. */
static void scatter_delta(const aux_backward *pass, const sparse_sweep *sweep) {
  const aux_span inputs = sweep->inputs;
  const float *gain = pass->relu_gain, *dots = sweep->dots;
  for (int band = 0; band < sweep->bands; band++) {
    const aux_lists by_unit = lists_of_band(sweep, band);
    const aux_block below = rows_from(pass->input_delta, band * sweep->band_rows);
    for (int unit = inputs.begin; unit < inputs.end; unit++)
      for (int e = by_unit.begin[unit - inputs.begin], end = by_unit.end[unit - inputs.begin]; e < end; e++) {
        float *at = aux_row(below, by_unit.index[e]) + unit;
        *at = dots[e] * (gain ? gain[unit] : *at);
      }
  }
}

/* Fills the sweep's lists, counts each input's entries, and returns their total. */
static int list_bands(const aux_backward *pass, const sparse_sweep *sweep, int32_t *entries, float *scratch) {
  int count = sweep->inputs.end - sweep->inputs.begin, at = 0;
  memset(entries, 0, (size_t)count * sizeof *entries);
  for (int band = 0, row = 0; band < sweep->bands; band++, row += sweep->band_rows) {
    const aux_lists by_unit = lists_of_band(sweep, band);
    int rows = aux_min(sweep->band_rows, pass->rows - row);
    if (pass->input.dense.data)
      list_dense_by_unit(rows_from(pass->input.dense, row), rows_from(stored_slope(pass), row), rows, sweep->inputs,
                         &by_unit, at, scratch);
    else list_sparse_by_unit(&pass->input.lists, rows, sweep->inputs, &by_unit, scratch);
    for (int i = 0; i < count; i++) entries[i] += by_unit.end[i] - by_unit.begin[i];
    at = by_unit.end[count - 1];
  }
  return at;
}

static void sweep_sparse(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  int count = inputs.end - inputs.begin;
  size_t room = (size_t)count * (size_t)aux_padded(pass->rows);
  sparse_sweep sweep = {.inputs = inputs, .band_rows = pass->rows};
  /* Lists of CSR input are too short to cut. */
  if (pass->input.dense.data && pass->rows > 2 * AUX_BAND_ROWS) sweep.band_rows = AUX_BAND_ROWS;
  sweep.bands = (pass->rows + sweep.band_rows - 1) / sweep.band_rows;
  sweep.lists = take_lists(&scratch, sweep.bands * count, room);
  int32_t *visits = (int32_t *)(scratch + room), *entries = visits + aux_padded(count);
  sweep.dots = scratch, sweep.visits = visits, sweep.gradients = (float *)entries + aux_padded(count);
  int total = list_bands(pass, &sweep, entries, sweep.gradients);
  bool passes_back = pass->input_delta.data;
  if (passes_back) memset(sweep.dots, 0, (size_t)total * sizeof *sweep.dots);

  for (int i = 0; i < count; i++) visits[sweep.n_visits] = i, sweep.n_visits += !pass->missed || entries[i];
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    for (int band = 0; band < sweep.bands; band++)
      if (passes_back) visit_panel(true, pass, panel, sweep, band);
      else visit_panel(false, pass, panel, sweep, band);
    for (int i = 0; sweep.n_visits < count && i < count; i++) panel.missed[inputs.begin + i] += !entries[i];
  }
  if (passes_back) scatter_delta(pass, &sweep);
}
