/* The backward pass by the dense tile. A strip of inputs meets one panel after another, and each panel one band of the
 * batch after another, so that a band's deltas serve both products while they are in cache. */

/* A few rows of the batch, as one panel sees them. */
typedef struct {
  int first_row, rows;
  aux_block input, delta;
} batch_band;

INLINE void pass_band_back(batch_band band, int inputs, int outputs, aux_block transposed, panel_group group,
                           wanted_next next) {
  const aux_block sums = aux_rows_from(group.sums, band.first_row);
  multiply_dense(&(dense_product){.rows = band.rows, .depth = outputs, .width = used_width(inputs, 0),
                                  .a = band.delta.data, .a_row = band.delta.stride, .a_step = 1,
                                  .b = transposed.data, .b_step = transposed.stride,
                                  .start = group.starts ? zero_row : sums.data,
                                  .start_row = group.starts ? 0 : sums.stride, .c = sums,
                                  .rectify = false, .next = next});
}

INLINE void add_band_to_gradient(batch_band band, int inputs, int width, bool starts, aux_block gradient,
                                 wanted_next next) {
  multiply_dense(&(dense_product){.rows = inputs, .depth = band.rows, .width = width,
                                  .a = band.input.data, .a_row = 1, .a_step = band.input.stride,
                                  .b = band.delta.data, .b_step = band.delta.stride,
                                  .start = starts ? zero_row : gradient.data,
                                  .start_row = starts ? 0 : gradient.stride, .c = gradient,
                                  .rectify = false, .next = next});
}

/* The tile slows where each step takes both of its operands from another page, so inputs that meet many deltas are
 * packed. */
INLINE aux_block strip_of_inputs(const aux_backward *pass, aux_span inputs, aux_span units, float *room) {
  const aux_block from = strip_at(pass->input.dense, 0, inputs.begin), to = {room, aux_stride(AUX_UNIT_BLOCK)};
  if (from.stride <= 4 * AUX_UNIT_BLOCK || units.end - units.begin <= 2 * AUX_PANEL) return from;
  for (int row = 0; row < pass->rows; row++)
    UNROLL for (int j = 0; j < AUX_UNIT_BLOCK; j += LANES)
      if (j < inputs.end - inputs.begin) vstore(aux_row(to, row) + j, vload(aux_row(from, row) + j));
  return to;
}

/* A sweep's arguments, and the panel that it is at. */
typedef struct { aux_span inputs, units; int end, first; } sweep_place;

/* After a strip's last panel comes the first of the next strip, which has no inputs when the thread is done. */
INLINE sweep_place place_after(sweep_place at) {
  at.first += AUX_PANEL;
  if (at.first < at.units.end) return at;
  at.first = at.units.begin, at.inputs = (aux_span){at.inputs.end, aux_min(at.inputs.end + AUX_UNIT_BLOCK, at.end)};
  return at;
}

typedef struct { wanted_next passing_back, taking_gradient; } band_fetches;

/* What each of a band's two products fetches. A panel's last band also fetches for its update and the next panel. */
INLINE band_fetches fetches_of(const aux_backward *pass, sweep_place at, const panel_view *panel, batch_band band) {
  const int count = at.inputs.end - at.inputs.begin, band_end = band.first_row + band.rows;
  const int next_row = band_end < pass->rows ? band_end : 0;
  const sweep_place after = next_row ? at : place_after(at);
  wanted_next early = {0}, late = {0};
  if (outgrows_cache(pass->delta, pass->rows) && after.inputs.begin < at.end) {
    late.strips = (strip_pair){block_of(pass->rows - next_row), strip_at(pass->delta, next_row, after.first), {0}};
    if (band.rows < pass->rows && after.inputs.begin == at.inputs.begin)
      late.strips.other = aux_rows_from(band.input, next_row - band.first_row);
  }
  if (pass->input_delta.data && at.first == at.units.begin)
    early.strips = (strip_pair){band.rows, band.input, strip_at(pass->input_delta, band.first_row, at.inputs.begin)};
  else if (pass->input_delta.data && count < AUX_UNIT_BLOCK) /* the gradient has too few tiles to spread them over */
    early.strips = late.strips, late.strips.rows = 0;
  if (!next_row) {
    const panel_view next = panel_from(view_panel(pass, after.first), after.inputs.begin);
    early.run = (float_run){next.weights, (size_t)((after.inputs.end - after.inputs.begin) * next.width)};
    if (pass->update->kind == AUX_STORE_GRADIENT) late.run = (float_run){next.state, early.run.count};
    else late.run = (float_run){state_row(panel, at.inputs.begin), (size_t)(count * panel->state_width)};
  }
  return (band_fetches){early, late};
}

/* At most AUX_UNIT_BLOCK inputs. The same thread goes on with those up to `end`. */
static void sweep_dense(const aux_backward *pass, aux_span inputs, int end, aux_span units, float *scratch) {
  const int count = inputs.end - inputs.begin;
  const bool stores = pass->update->kind == AUX_STORE_GRADIENT, passes_back = pass->input_delta.data;
  const aux_block transposed = {scratch + AUX_UNIT_BLOCK * AUX_PANEL, aux_stride(AUX_UNIT_BLOCK)};
  const aux_block passed = {aux_row(transposed, AUX_PANEL), AUX_UNIT_BLOCK};
  const aux_block input = strip_of_inputs(pass, inputs, units, aux_row(passed, pass->rows));

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = view_panel(pass, first);
    const panel_group group = group_of_panel(pass, first, inputs, passed);
    const aux_block gradient = {stores ? state_row(&panel, inputs.begin) : scratch, panel.width};
    const int outputs = aux_min(AUX_PANEL, pass->units - first);
    if (passes_back) transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, transposed);

    for (int row = 0, rows; row < pass->rows; row += rows) {
      rows = block_of(pass->rows - row);
      const batch_band band = {row, rows, aux_rows_from(input, row), strip_at(pass->delta, row, first)};
      const band_fetches wanted = fetches_of(pass, (sweep_place){inputs, units, end, first}, &panel, band);
      if (passes_back) pass_band_back(band, count, outputs, transposed, group, wanted.passing_back);
      add_band_to_gradient(band, count, panel.used, !row && !pass->update->adds, gradient, wanted.taking_gradient);
    }
    update_biases(pass, inputs, first);
    replay_missed_rows(pass->update, &panel, inputs);
    if (!stores) update_rows(pass->update, &panel, inputs, gradient);
  }
  finish_only_group(pass, inputs, passed);
}
