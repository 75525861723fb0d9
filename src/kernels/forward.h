/* One layer forward: scores by the sparse or the dense tile, a panel at a time, then the shared epilogue. */

/* Row lists cut at the same inputs, so that a block of weights serves all rows while it is in cache. */
typedef struct {
  aux_lists lists; /* of block b and row r: b * rows + r */
  int rows, inputs, blocks, block_inputs;
  size_t entries;
} blocked_lists;

/* `entries` may be an estimate. The lists are left to be made. */
static blocked_lists plan_blocks(int rows, int inputs, size_t entries, bool alike) {
  /* The smallest block fits the first cache, but a visit must repay a mispredicted branch and moving its sums. */
  enum { ENTRIES_PER_VISIT = 12, SMALLEST_BLOCK = 96 };
  int per_visit = alike ? 2 * ENTRIES_PER_VISIT : ENTRIES_PER_VISIT; /* samples of one row use little of a block */
  int blocks = aux_min((int)(entries / (size_t)rows) / per_visit, inputs / SMALLEST_BLOCK);
  blocks = entries < 2 * (size_t)inputs ? 1 : aux_max(1, aux_min(blocks, AUX_MAX_DEPTH_BLOCKS));
  const int block_inputs = aux_padded((inputs + blocks - 1) / blocks);
  return (blocked_lists){.rows = rows, .inputs = inputs, .blocks = (inputs + block_inputs - 1) / block_inputs,
                         .block_inputs = block_inputs, .entries = entries};
}

static blocked_lists cut_lists(aux_lists lists, int rows, int inputs, bool alike, int32_t *cuts) {
  blocked_lists in = plan_blocks(rows, inputs, count_entries(lists, rows), alike);
  for (int row = 0; row < rows; row++) {
    cuts[row] = lists.begin[row], cuts[in.blocks * rows + row] = lists.end[row];
    for (int block = 1; block < in.blocks; block++)
      cuts[block * rows + row] = find_entry(&lists, row, block * in.block_inputs);
  }
  in.lists = (aux_lists){cuts, cuts + rows, lists.index, lists.value};
  return in;
}

/* Streaming weights push the lists out of cache. In the order that the tile reads them, the hardware fetches them. */
static void line_up_lists(blocked_lists *in, float *scratch) {
  const aux_lists from = in->lists, to = in->lists = take_lists(&scratch, in->blocks * in->rows, in->entries);
  for (int list = 0, at = 0; list < in->blocks * in->rows; at = to.end[list++]) copy_list(&from, list, &to, list, at);
}

/* A block's lists lie one after another, in the order that the tile reads them. */
static blocked_lists list_in_blocks(aux_block dense, int rows, int inputs, float density, bool alike, float *scratch) {
  blocked_lists in = plan_blocks(rows, inputs, (size_t)(density * (float)rows * (float)inputs), alike);
  const int step = rows * in.block_inputs + AUX_PAD; /* the extra line keeps the blocks out of one cache set */
  const aux_lists lists = in.lists =
      take_lists(&scratch, in.blocks * rows, (size_t)rows * (size_t)aux_padded(inputs) + (size_t)in.blocks * AUX_PAD);
  in.entries = 0;
  for (int row = 0; row < rows; row++)
    for (int first = 0, list = row, start = 0; first < inputs; first += in.block_inputs, list += rows, start += step) {
      const aux_span some = {first, aux_min(first + in.block_inputs, inputs)};
      const int at = row ? lists.end[list - 1] : start;
      in.entries += (size_t)(list_nonzeros(aux_row(dense, row), some, &lists, list, at) - at);
    }
  return in;
}

static void sparse_scores(const blocked_lists *in, aux_block panel, aux_block next_panel, const float *biases,
                          bool streams, bool rectify, aux_block scores) {
  /* The whole next block is fetched where most of it will be used, and else its used rows, if they fit beside these. */
  const bool whole = in->entries >= (size_t)in->inputs;
  streams &= whole ? in->block_inputs * panel.stride <= AUX_CACHED_WEIGHTS
                   : 2 * (int)in->entries <= AUX_CACHED_WEIGHTS / AUX_PANEL && next_panel.stride == panel.stride;
  sparse_product product = {.rows = in->rows, .lists = in->lists, .b = panel, .start = {(float *)biases, 0},
                            .c = scores};
  for (int block = 0; block < in->blocks; block++) {
    const int later = (block + 1) * in->block_inputs;
    const bool is_last = block == in->blocks - 1;
    const aux_block next = is_last ? next_panel : aux_rows_from(panel, later);
    const int next_inputs = aux_min(in->block_inputs, in->inputs - (is_last ? 0 : later));
    product.rectify = rectify && is_last;
    if (streams) product.next = (float_run){next.data, whole ? (size_t)(next_inputs * next.stride) : 0};
    multiply_sparse(&product);
    product.lists.begin += in->rows, product.lists.end += in->rows, product.start = scores;
  }
}

/* Cuts the depth into blocks whose strip of weights stays in the first cache. Weights that stream are fetched a block
 * ahead, and the last block fetches the start of `next_panel`. It overwrites *p. */
static void dense_scores(dense_product *p, aux_block next_panel, bool streams) {
  const bool rectify = p->rectify;
  const float_run last = {next_panel.data, (size_t)(aux_min(p->depth, DEPTH_BLOCK) * next_panel.stride)};
  for (int left = p->depth; left > 0;) {
    p->depth = block_of(left), left -= p->depth;
    const float_run next_block = {p->b + p->depth * p->b_step, (size_t)(aux_min(left, DEPTH_BLOCK) * p->b_step)};
    p->rectify = rectify && !left;
    if (streams) p->next.run = left ? next_block : last;
    multiply_dense(p);
    p->a += p->depth * p->a_step, p->b = next_block.start;
    p->start = p->c.data, p->start_row = p->c.stride, p->next.strips.rows = 0;
  }
}

/* The density below which the sparse tile is the cheaper. Costs measured with AVX2, in multiply-adds of one vector. */
static float break_even_density(aux_tiles tiles, int rows, int units) {
  if (tiles != AUX_TILES_AUTO) return tiles == AUX_TILES_SPARSE ? 2 : 0;
  const float vectors = (float)aux_padded(units) / LANES, listing_a_cell = 13.0f / LANES;
  const float dense_cell = vectors * (1 + 0.4f / (float)rows), entry = 2 + 1.6f * vectors;
  return (dense_cell - listing_a_cell) / entry;
}

/* `units` starts at a panel. */
static void forward(const aux_forward *pass, aux_span rows, aux_span units, float *scratch) {
  const aux_layer *layer = pass->layer;
  const aux_span used = pass->only_inputs.end ? pass->only_inputs : (aux_span){0, layer->inputs};
  int count = rows.end - rows.begin, inputs = used.end - used.begin;
  if (count <= 0 || units.begin >= units.end) return;
  aux_block dense = pass->input.dense;
  if (dense.data) dense.data += used.begin;
  const bool thin = dense.data && layer->units <= AUX_THIN_UNITS, alike = pass->draw->samples > 1;
  const bool streams = aux_streams_weights(layer->inputs, layer->units);
  const bool rectify = !thin && starts_with_plain_relu(pass);
  blocked_lists blocked = {0};
  if (dense.data) {
    const float break_even = thin ? 0 : break_even_density(pass->tiles, count, units.end - units.begin);
    const float density =
        break_even > 0 ? aux_density(count_nonzeros(dense, rows, (aux_span){0, inputs}), count, inputs) : 1;
    dense.data = aux_row(dense, rows.begin);
    if (density < break_even) blocked = list_in_blocks(dense, count, inputs, density, alike, scratch);
  } else {
    aux_lists lists = pass->input.lists;
    lists.begin += rows.begin, lists.end += rows.begin;
    blocked = cut_lists(lists, count, inputs, alike, (int32_t *)scratch);
    const bool copy_fits = 2 * blocked.entries <= (size_t)count * (size_t)(units.end - units.begin);
    if (streams && blocked.blocks > 1 && copy_fits)
      line_up_lists(&blocked, scratch + aux_padded((blocked.blocks + 1) * count));
  }

  const aux_block output = aux_rows_from(pass->output, rows.begin);
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const bool has_next = streams && first + AUX_PANEL < units.end; /* a prefetch must not take another thread's */
    const aux_block panel = aux_panel_rows(layer, first, used.begin);
    const aux_block next = has_next ? aux_panel_rows(layer, first + AUX_PANEL, used.begin) : (aux_block){0};
    const float *biases = biases_after(layer, used, first);
    const aux_block scores = strip_at(output, 0, first);
    const int width = pass->raw ? (int)panel.stride : used_width(layer->units, first); /* activating clears the rest */
    if (thin) thin_scores(layer, dense, count, used, scores, scratch);
    else if (blocked.blocks) sparse_scores(&blocked, panel, next, biases, streams, rectify, scores);
    else
      dense_scores(&(dense_product){.rows = count, .depth = inputs, .width = width,
                                    .a = dense.data, .a_row = dense.stride, .a_step = 1,
                                    .b = panel.data, .b_step = panel.stride, .start = biases, .start_row = 0,
                                    .c = scores, .rectify = rectify,
                                    .next = {.strips = panel_after(output, count, first, units.end)}},
                   next, streams);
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
