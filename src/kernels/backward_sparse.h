/* The backward pass where inputs are mostly zero: a row of weights meets only the batch rows that use it. */

INLINE aux_block stored_slope(const aux_backward *pass) { return pass->relu_gain ? (aux_block){0} : pass->input_delta; }

/* A range of inputs, listed by unit. A large batch is cut into bands whose deltas fit in cache. */
typedef struct {
  aux_span inputs;
  int bands, band_rows;
  aux_lists lists;       /* of band s and input i: s * (inputs.end - inputs.begin) + i - inputs.begin */
  float *dots;           /* the input gradient of each entry */
  float *dot_vectors;    /* room for a visit's dots, or NULL if no gradient is passed back */
  const int32_t *visits; /* the inputs to update, counted from inputs.begin */
  int n_visits;
  float *gradients; /* with several bands, a row for each input */
  float *packed;    /* room for a band's deltas in one panel, or NULL to read them where they are */
} sparse_sweep;

INLINE aux_lists lists_of_band(const sparse_sweep *sweep, int band) {
  int first = band * (sweep->inputs.end - sweep->inputs.begin);
  return (aux_lists){sweep->lists.begin + first, sweep->lists.end + first, sweep->lists.index, sweep->lists.value};
}

/* Rows of a wide layer's deltas each lie in a page of their own. Packed, a strip of them all is one run. */
static void pack_deltas(visit_plan *plan, int rows, int width, float *packed) {
  const aux_block from = plan->delta, to = {packed, VISIT_STRIP};
  for (int row = 0; row < rows; row++)
    UNROLL for (int j = 0; j < AUX_PANEL; j += LANES)
      if (j < width) vstore(aux_row(to, j / VISIT_STRIP * rows + row) + j % VISIT_STRIP, vload(aux_row(from, row) + j));
  plan->delta = to, plan->strip_step = rows * VISIT_STRIP;
}

/* A run of visits takes one strip after another, so its rows must stay in the second cache and its dots in the first.
 * A pass that goes back visits every input. */
INLINE aux_span next_visits(const visit_plan *plan, int first) {
  enum { MOST_VISITS = 48, MOST_DOTS = 3072 / LANES };
  _Static_assert(MOST_DOTS * LANES <= AUX_LONGEST_BAND * AUX_PAD, "the dots must fit their scratch");
  const int most = aux_min(first + MOST_VISITS, plan->count);
  if (!plan->dots) return (aux_span){first, most};
  int end = first + 1;
  while (end < most && plan->by_input.end[end] - plan->by_input.begin[first] <= MOST_DOTS) end++;
  return (aux_span){first, end};
}

/* The last band completes each row's gradient, and updates the row. The others store it. */
static void visit_panel(const aux_backward *pass, panel_view panel, const sparse_sweep *sweep, int band) {
  static const aux_update store = {.kind = AUX_STORE_GRADIENT};
  const aux_update *update = pass->update;
  const aux_lists by_unit = lists_of_band(sweep, band);
  const int first_row = band * sweep->band_rows;
  visit_plan plan = {.count = sweep->n_visits, .visits = sweep->visits, .by_input = by_unit,
                     .delta = strip_at(pass->delta, first_row, panel.first),
                     .strip_step = VISIT_STRIP, .start = band ? sweep->gradients : NULL, .dots = sweep->dot_vectors,
                     .run = pass->foreseen.updates};
  if (pass->foreseen.uses) plan.uses = pass->foreseen.uses + sweep->inputs.begin;
  if (sweep->packed) pack_deltas(&plan, aux_min(sweep->band_rows, pass->rows - first_row), panel.width, sweep->packed);
  if (band < sweep->bands - 1) update = &store, panel.state = sweep->gradients, panel.average = NULL;
  for (aux_span some = {0}; some.end < plan.count;) {
    some = next_visits(&plan, some.end);
    visit_listed(update, &panel, &plan, some);
    if (!plan.dots) continue;
    const int first = by_unit.begin[some.begin];
    float *dots = sweep->dots + first;
    for (int e = 0, count = by_unit.end[some.end - 1] - first; e < count; e += LANES)
      vstore(dots + e, vload(dots + e) + vkeep(vlanes() < count - e, vsum_each(plan.dots + e * LANES)));
  }
}

/* Stores the dots as a group's sums or, without those, as deltas. A cell that is not listed has a slope of zero, which
 * is its delta too. */
static void scatter_dots(const aux_backward *pass, const sparse_sweep *sweep, aux_block sums) {
  const int first = sweep->inputs.begin, count = sweep->inputs.end - first;
  const float *gain = pass->relu_gain, *dots = sweep->dots;
  const aux_block to = sums.data ? sums : strip_at(pass->input_delta, 0, first);
  for (int row = 0; sums.data && row < pass->rows; row++)
    memset(aux_row(sums, row), 0, (size_t)aux_padded(count) * sizeof(float));
  for (int band = 0; band < sweep->bands; band++) {
    const aux_lists by_unit = lists_of_band(sweep, band);
    const aux_block below = aux_rows_from(to, band * sweep->band_rows);
    for (int i = 0; i < count; i++)
      for (int e = by_unit.begin[i], end = by_unit.end[i]; e < end; e++) {
        float *at = aux_row(below, by_unit.index[e]) + i;
        *at = sums.data ? dots[e] : dots[e] * (gain ? gain[first + i] : *at);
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
      list_dense_by_unit(aux_rows_from(pass->input.dense, row), aux_rows_from(stored_slope(pass), row), rows,
                         sweep->inputs, &by_unit, at, scratch);
    else list_sparse_by_unit(&pass->input.lists, rows, sweep->inputs, &by_unit, scratch);
    for (int i = 0; i < count; i++) entries[i] += by_unit.end[i] - by_unit.begin[i];
    at = by_unit.end[count - 1];
  }
  return at;
}

/* A strip of a band's deltas fits the first cache where lists are long enough to repay the extra visits. CSR's never
 * are. */
INLINE int rows_in_band(const aux_backward *pass) {
  enum { CACHED_FLOATS = 8192 };
  const int cached_rows = aux_min(AUX_BAND_ROWS, CACHED_FLOATS / VISIT_STRIP);
  if (!pass->input.dense.data) return pass->rows;
  if (pass->rows > 3 * cached_rows / 2 && pass->density > 0.17f) return cached_rows;
  return pass->rows > AUX_LONGEST_BAND ? AUX_BAND_ROWS : pass->rows;
}

/* Lists the inputs that have entries, or `all`, and returns their number. */
INLINE int list_visits(const int32_t *entries, int count, bool all, int32_t *visits) {
  int listed = 0;
  float unwanted[LANES];
  for (int i = 0; i < count; i += LANES) {
    const ivec visited = (vload_int(entries + i) | (int32_t)all) & (vlanes() < count - i);
    listed += vcompress((vec)visited, i + vlanes(), unwanted, visits + listed);
  }
  return listed;
}

static void sweep_sparse(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  int count = inputs.end - inputs.begin;
  size_t room = (size_t)count * (size_t)aux_padded(pass->rows);
  sparse_sweep sweep = {.inputs = inputs, .band_rows = rows_in_band(pass)};
  sweep.bands = (pass->rows + sweep.band_rows - 1) / sweep.band_rows;
  bool passes_back = pass->input_delta.data;
  sweep.dot_vectors = passes_back ? scratch : NULL, scratch += AUX_LONGEST_BAND * AUX_PAD;
  float *const packed = scratch;
  scratch += aux_min(pass->rows, AUX_LONGEST_BAND) * AUX_PANEL;
  sweep.lists = take_lists(&scratch, sweep.bands * count, room);
  int32_t *visits = (int32_t *)(scratch + room + AUX_PAD), *entries = visits + aux_padded(count);
  sweep.dots = scratch, sweep.visits = visits, sweep.gradients = (float *)entries + aux_padded(count);
  int total = list_bands(pass, &sweep, entries, sweep.gradients);
  enum { READS_THAT_REPAY_PACKING = 32 };
  if (sweep.band_rows <= AUX_LONGEST_BAND && pass->units > AUX_PANEL && total / READS_THAT_REPAY_PACKING >= pass->rows)
    sweep.packed = packed;

  sweep.n_visits = list_visits(entries, count, !pass->missed && !pass->foreseen.uses, visits);
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = panel_from(view_panel(pass, first), inputs.begin);
    const panel_group group = group_of_panel(pass, first, inputs, (aux_block){0});
    if (passes_back && group.starts) memset(sweep.dots, 0, (size_t)total * sizeof *sweep.dots);
    for (int band = 0; band < sweep.bands; band++) visit_panel(pass, panel, &sweep, band);
    update_biases(pass, inputs, first);
    if (passes_back && group.ends) scatter_dots(pass, &sweep, group.sums);
    for (int i = 0; panel.missed && sweep.n_visits < count && i < count; i++) panel.missed[i] += !entries[i];
  }
}
