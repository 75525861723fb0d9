/* One layer forward: scores by the sparse or the dense tile, a panel at a time, then the shared epilogue. */

/* Row lists cut at the same inputs, so that a block of weights serves all rows while it is in cache. */
typedef struct {
  aux_lists lists;
  int rows, blocks, block_inputs;
  size_t entries;
  int32_t *cuts; /* [block][row] */
} blocked_lists;

static blocked_lists cut_lists(aux_lists lists, int rows, int inputs, bool alike, int32_t *cuts) {
  /* The smallest block fits the first cache, but a visit must repay a mispredicted branch and moving its sums. */
  enum { ENTRIES_PER_VISIT = 12, SMALLEST_BLOCK = 80 };
  size_t entries = 0;
  for (int row = 0; row < rows; row++) entries += (size_t)(lists.end[row] - lists.begin[row]);
  int per_visit = alike ? 2 * ENTRIES_PER_VISIT : ENTRIES_PER_VISIT; /* samples of one row use little of a block */
  int blocks = aux_min((int)(entries / (size_t)rows) / per_visit, inputs / SMALLEST_BLOCK);
  blocks = entries < 2 * (size_t)inputs ? 1 : aux_max(1, aux_min(blocks, AUX_MAX_DEPTH_BLOCKS));
  int block_inputs = (inputs + blocks - 1) / blocks;
  for (int row = 0; row < rows; row++) {
    cuts[row] = lists.begin[row], cuts[blocks * rows + row] = lists.end[row];
    for (int block = 1; block < blocks; block++)
      cuts[block * rows + row] = find_entry(&lists, row, block * block_inputs);
  }
  return (blocked_lists){lists, rows, blocks, block_inputs, entries, cuts};
}

static void sparse_scores(const blocked_lists *in, aux_block panel, aux_block next_panel, const float *biases,
                          int inputs, bool streams, aux_block scores) {
  const int width = (int)panel.stride;
  /* Fetch the next block only where most of it will be used, and it fits beside this one. */
  size_t block_floats = (size_t)in->block_inputs * (size_t)width;
  size_t turns = in->entries / (size_t)in->blocks * (size_t)aux_max(1, width / (SPARSE_VECTORS * LANES));
  streams &= in->entries >= (size_t)inputs && block_floats <= AUX_CACHED_WEIGHTS;
  for (int block = 0; block < in->blocks; block++) {
    const int later = (block + 1) * in->block_inputs;
    const aux_block next = later < inputs ? aux_rows_from(panel, later) : next_panel;
    const int next_inputs = later < inputs ? aux_min(in->block_inputs, inputs - later) : in->block_inputs;
    lookahead ahead = look_ahead(next.data, (size_t)(next_inputs * next.stride), turns);
    const int32_t *cut = in->cuts + block * in->rows;
    for (int row = 0; row < in->rows; row++) {
      float *out = aux_row(scores, row);
      sparse_product product = {.index = in->lists.index + cut[row], .value = in->lists.value + cut[row],
                                .count = cut[in->rows + row] - cut[row], .rows = panel.data, .stride = width,
                                .start = block ? out : biases, .out = out};
      if (streams && next.data) multiply_sparse(&product, width, &ahead);
      else multiply_sparse(&product, width, NULL);
    }
  }
}

/* `units` starts at a panel. */
static void forward(const aux_forward *pass, aux_span rows, aux_span units, float *scratch) {
  static const tile_costs costs = {.listing = 0.6f, .per_entry = 3, .per_entry_vector = 1.8f, .dense_vector = 1,
                                   .dense_extra_rows = 0.4f};
  const aux_layer *layer = pass->layer;
  const aux_span used = pass->only_inputs.end ? pass->only_inputs : (aux_span){0, layer->inputs};
  int count = rows.end - rows.begin, inputs = used.end - used.begin;
  if (count <= 0 || units.begin >= units.end) return;
  aux_block dense = pass->input.dense;
  if (dense.data) dense.data += used.begin;
  aux_lists lists = pass->input.lists;
  bool thin = dense.data && layer->units <= AUX_THIN_UNITS;
  float break_even = thin ? 0 : break_even_density(pass->tiles, costs, count, units.end - units.begin);
  bool sparse = !dense.data;
  if (!sparse && break_even > 0)
    sparse = aux_density(count_nonzeros(dense, rows, (aux_span){0, inputs}), count, inputs) < break_even;
  bool streams = aux_streams_weights(layer->inputs, layer->units);
  bool rectify = !sparse && !thin && starts_with_plain_relu(pass);
  if (dense.data) dense.data = aux_row(dense, rows.begin);
  else lists.begin += rows.begin, lists.end += rows.begin;
  if (sparse && dense.data) {
    lists = take_lists(&scratch, count, (size_t)count * (size_t)aux_padded(inputs));
    for (int row = 0, at = 0; row < count; row++) at = list_nonzeros(aux_row(dense, row), inputs, &lists, row, at);
  }
  blocked_lists blocked = {0};
  if (sparse) blocked = cut_lists(lists, count, inputs, pass->draw->samples > 1, (int32_t *)scratch);

  const aux_block output = {aux_row(pass->output, rows.begin), pass->output.stride};
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const bool has_next = streams && first + AUX_PANEL < units.end; /* a prefetch must not take another thread's */
    const aux_block panel = aux_panel_rows(layer, first, used.begin);
    const aux_block next = has_next ? aux_panel_rows(layer, first + AUX_PANEL, used.begin) : (aux_block){0};
    const float *biases = biases_after(layer, used, first);
    aux_block scores = {output.data + first, output.stride};
    if (thin) thin_scores(layer, dense, count, used, scores, scratch);
    else if (sparse) sparse_scores(&blocked, panel, next, biases, inputs, streams, scores);
    else
      multiply_dense_blocked(&(dense_product){.rows = count, .depth = inputs, .width = (int)panel.stride,
                                              .a = dense.data, .a_row = dense.stride, .a_step = 1, .b = panel.data,
                                              .b_step = panel.stride, .start = biases, .c = scores, .rectify = rectify,
                                              .next = next.data,
                                              .next_floats = (size_t)(aux_min(inputs, DEPTH_BLOCK) * next.stride),
                                              .next_strips = panel_after(output, count, first, units.end)},
                             streams);
    aux_span done = {first, aux_min(first + AUX_PANEL, units.end)};
    if (rectify) finish_activation(pass, rows, done);
    else if (!pass->raw) activate(pass, rows, done);
  }
}

/* Finishes a layer from the shares of its scores that groups of inputs gave. */
static void add_scores(const aux_forward *pass, aux_span rows, aux_block shares, int groups, int group_rows) {
  const int units = pass->layer->units;
  for (int row = rows.begin; row < rows.end; row++)
    sum_columns((aux_block){aux_row(shares, row), group_rows * shares.stride}, groups, 0, aux_padded(units),
                aux_row(pass->output, row));
  if (!pass->raw) activate(pass, rows, (aux_span){0, units});
}
