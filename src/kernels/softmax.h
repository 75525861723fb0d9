/* Work across a row's outputs is done on lines. A wide line is one row. With few outputs, a tall line
 * gives each of LANES rows a lane and each output a vector, so that no sum has to cross lanes. */
enum { TALL_LINE = AUX_PAD * LANES };

/* Runs statements for the vector at each `at` in a line, with its lanes in `present`. Whole vectors lose that mask. */
#define EACH_VECTOR(TALL, outputs, ...)                                                                  \
  do {                                                                                                   \
    const ptrdiff_t whole = TALL ? (outputs) * LANES : (outputs) & -LANES;                               \
    __attribute__((unused)) ivec present = ~(ivec){0};                                                   \
    ptrdiff_t at = 0;                                                                                    \
    for (; at < whole; at += LANES) __VA_ARGS__                                                          \
    present &= vlanes() < (outputs) % LANES;                                                             \
    if (!TALL && at < (outputs)) __VA_ARGS__                                                             \
  } while (0)

INLINE vec line_sum(const bool TALL, vec x) { return TALL ? x : vsplat(vsum(x)); }

INLINE void load_tall_line(aux_block from, int row, int rows, int outputs, float *line) {
  transpose(aux_row(from, row), from.stride, rows, outputs, (aux_block){line, LANES});
}

INLINE void store_tall_line(const float *line, int outputs, aux_block to, int row, int rows) {
  transpose(line, LANES, outputs, rows, aux_rows_from(to, row));
}

INLINE vec line_max(const bool TALL, const float *line, int outputs) {
  vec top = vsplat(-INFINITY);
  EACH_VECTOR(TALL, outputs, { top = vmax(top, vselect(present, vload(line + at), vsplat(-INFINITY))); });
  return TALL ? top : vsplat(vlargest(top));
}

INLINE void softmax_line(const bool TALL, float *line, int outputs) {
  vec largest = line_max(TALL, line, outputs), sum = {0};
  EACH_VECTOR(TALL, outputs, {
    vstore(line + at, vkeep(present, vexp(vload(line + at) - largest)));
    sum += vload(line + at);
  });
  sum = line_sum(TALL, sum);
  EACH_VECTOR(TALL, outputs, { vstore(line + at, vload(line + at) / sum); });
}

static void softmax(aux_block block, int rows, int outputs) {
  for (int row = 0; outputs > AUX_PAD && row < rows; row++) softmax_line(false, aux_row(block, row), outputs);
  for (int row = 0; outputs <= AUX_PAD && row < rows; row += LANES) {
    float line[TALL_LINE];
    load_tall_line(block, row, aux_min(LANES, rows - row), outputs, line);
    softmax_line(true, line, outputs);
    store_tall_line(line, outputs, block, row, aux_min(LANES, rows - row));
  }
}
