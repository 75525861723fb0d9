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
    const bool is_last = first + AUX_PANEL >= units.end;
    const int next_input = is_last ? inputs.end : inputs.begin, next_count = aux_min(count, end - next_input);
    const panel_view next = panel_from(view_panel(pass, is_last ? units.begin : first + AUX_PANEL), next_input);
    if (passes_back) transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, transposed);

    for (int row = 0, rows; row < pass->rows; row += rows) {
      rows = block_of(pass->rows - row);
      const batch_band band = {row, rows, aux_rows_from(input, row), strip_at(pass->delta, row, first)};
      const int next_row = row + rows < pass->rows ? row + rows : 0;
      wanted_next early = {0}, late = {0}; /* fetched while passing back, and while taking the gradient */
      if (outgrows_cache(pass->delta, pass->rows) && (next_row || next_count))
        late.strips = (strip_pair){block_of(pass->rows - next_row),
                                   strip_at(pass->delta, next_row, next_row ? first : next.first),
                                   rows < pass->rows ? aux_rows_from(input, next_row) : (aux_block){0}};
      if (passes_back && first == units.begin)
        early.strips = (strip_pair){rows, band.input, strip_at(pass->input_delta, row, inputs.begin)};
      else if (passes_back && count < AUX_UNIT_BLOCK) /* the gradient has too few tiles to spread them over */
        early.strips = late.strips, late.strips.rows = 0;
      if (!next_row) {
        early.run = next.weights, early.floats = (size_t)(next_count * next.width);
        late.run = stores ? next.state : state_row(&panel, inputs.begin);
        late.floats = stores ? early.floats : (size_t)(count * panel.state_width);
      }
      if (passes_back) pass_band_back(band, count, outputs, transposed, group, early);
      add_band_to_gradient(band, count, panel.used, !row && !pass->update->adds, gradient, late);
    }
    update_biases(pass, inputs, first);
    replay_missed_rows(pass->update, &panel, inputs);
    if (!stores) update_rows(pass->update, &panel, inputs, gradient);
  }
  finish_only_group(pass, inputs, passed);
}
