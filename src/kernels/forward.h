/* One layer forward: scores by the sparse or the dense tile, a panel at a time, then the shared epilogue. */

enum { THIN_UNITS = 4 };             /* so few outputs would leave most of a vector empty */
enum { CACHED_WEIGHTS = 1 << 17 };   /* a layer with fewer floats needs no prefetching */

static bool streams_weights(int inputs, int units) { return (size_t)inputs * (size_t)units > CACHED_WEIGHTS; }

/* Row lists cut at the same inputs, so that a block of weights serves all rows while it is in cache. */
typedef struct {
  aux_lists lists;
  int rows, blocks, block_inputs;
  size_t entries;
  int32_t *cuts; /* [block][row] */
} blocked_lists;

static blocked_lists cut_lists(aux_lists lists, int rows, int inputs, int32_t *cuts) {
  enum { ENTRIES_PER_VISIT = 32, SMALLEST_BLOCK = 64 }; /* a visit pays for a mispredicted branch and its sums' traffic */
  size_t entries = 0;
  for (int row = 0; row < rows; row++) entries += (size_t)(lists.end[row] - lists.begin[row]);
  int blocks = aux_min((int)(entries / (size_t)rows) / ENTRIES_PER_VISIT, inputs / SMALLEST_BLOCK);
  blocks = entries < 2 * (size_t)inputs ? 1 : aux_max(1, aux_min(blocks, AUX_MAX_DEPTH_BLOCKS));
  int block_inputs = (inputs + blocks - 1) / blocks;
  for (int row = 0; row < rows; row++) {
    cuts[row] = lists.begin[row], cuts[blocks * rows + row] = lists.end[row];
    for (int block = 1; block < blocks; block++) cuts[block * rows + row] = find_entry(&lists, row, block * block_inputs);
  }
  return (blocked_lists){lists, rows, blocks, block_inputs, entries, cuts};
}

static void sparse_scores(const blocked_lists *in, const float *panel, int inputs, int width, bool streams, aux_block scores) {
  /* Fetch the next block only where most of it will be used, and it fits beside this one. */
  size_t block_floats = (size_t)in->block_inputs * (size_t)width;
  size_t turns = in->entries / (size_t)in->blocks * (size_t)aux_max(1, width / (SPARSE_VECTORS * LANES));
  streams &= in->entries >= 2 * (size_t)inputs && block_floats <= CACHED_WEIGHTS;
  for (int block = 0; block < in->blocks; block++) {
    const float *next = panel + (size_t)aux_min(inputs, (block + 1) * in->block_inputs) * (size_t)width;
    lookahead ahead = streams ? look_ahead(next, block_floats, turns) : (lookahead){(uintptr_t)in, 0};
    const int32_t *cut = in->cuts + block * in->rows;
    for (int row = 0; row < in->rows; row++) {
      float *out = aux_row(scores, row);
      sparse_product product = {.index = in->lists.index + cut[row], .value = in->lists.value + cut[row],
                                .count = cut[in->rows + row] - cut[row], .rows = panel, .stride = width,
                                .start = block ? out : panel + (size_t)inputs * (size_t)width, .out = out};
      multiply_sparse(false, &product, width, &ahead);
    }
  }
}

/* With few outputs, vectors run along the inputs instead. */
static void thin_scores(const aux_layer *layer, aux_block input, int rows, aux_block scores, float *scratch) {
  int inputs = layer->inputs;
  aux_block columns = {scratch, aux_padded(inputs)};
  const float *bias = layer->weights + (size_t)inputs * AUX_PAD;
  transpose(layer->weights, AUX_PAD, inputs, layer->units, columns);
  for (int row = 0; row < rows; row++) {
    const float *x = aux_row(input, row);
    vec score = {0};
    for (int unit = 0; unit < layer->units; unit++) {
      const float *w = aux_row(columns, unit);
      vec sum[2] = {0};
      int i = 0;
      for (; i + LANES < inputs; i += 2 * LANES)
        UNROLL for (int v = 0; v < 2; v++) sum[v] = vfma(vload(x + i + v * LANES), vload(w + i + v * LANES), sum[v]);
      if (i < inputs) sum[0] = vfma(vload(x + i), vload(w + i), sum[0]);
      score = vselect(vlanes() == unit, vsplat(vsum(sum[0] + sum[1]) + bias[unit]), score);
    }
    UNROLL for (int j = 0; j < AUX_PAD; j += LANES) vstore(aux_row(scores, row) + j, j ? vsplat(0) : score);
  }
}

/* `units` starts at a panel. */
static void forward(const aux_forward *pass, aux_span rows, aux_span units, float *scratch) {
  static const tile_costs costs = {.listing = 0.6f, .per_entry = 5, .per_entry_vector = 1.6f, .dense_vector = 1};
  const aux_layer *layer = pass->layer;
  int count = rows.end - rows.begin, inputs = layer->inputs;
  if (count <= 0 || units.begin >= units.end) return;
  aux_block dense = pass->input.dense;
  aux_lists lists = pass->input.lists;
  bool thin = dense.data && layer->units <= THIN_UNITS, streams = streams_weights(inputs, layer->units);
  bool sparse = !dense.data || (!thin && sparse_is_cheaper(pass->tiles, costs, dense, (aux_block){0}, rows, inputs,
                                                           units.end - units.begin));
  if (dense.data) dense.data = aux_row(dense, rows.begin);
  else lists.begin += rows.begin, lists.end += rows.begin;
  if (sparse && dense.data) {
    lists = take_lists(&scratch, count, (size_t)count * (size_t)aux_padded(inputs));
    for (int row = 0, at = 0; row < count; row++) at = list_nonzeros(aux_row(dense, row), inputs, &lists, row, at);
  }
  blocked_lists blocked = sparse ? cut_lists(lists, count, inputs, (int32_t *)scratch) : (blocked_lists){0};

  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    int width = aux_panel_width(layer->units, first);
    const float *panel = layer->weights + aux_panel_offset(inputs, first);
    aux_block scores = {aux_row(pass->output, rows.begin) + first, pass->output.stride};
    if (thin) thin_scores(layer, dense, count, scores, scratch);
    else if (sparse) sparse_scores(&blocked, panel, inputs, width, streams, scores);
    else
      multiply_dense_blocked((dense_product){.rows = count, .depth = inputs, .width = width, .a = dense.data,
                                             .a_row = dense.stride, .a_step = 1, .b = panel, .b_step = width,
                                             .start = panel + (size_t)inputs * (size_t)width, .c = scores}, streams);
    if (!pass->raw) activate(pass, rows, (aux_span){first, aux_min(first + AUX_PANEL, units.end)});
  }
}
