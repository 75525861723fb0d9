/* Work across a row's outputs is done on lines. A wide line is one row. With at most AUX_PAD outputs, a tall line
 * gives each of LANES rows a lane and each output a vector, so that no sum has to cross lanes. */
enum { TALL_LINE = AUX_PAD * LANES };

INLINE int line_length(const bool TALL, int outputs) { return TALL ? outputs * LANES : outputs; }
/* The comparison lets the compiler split a loop, so that whole vectors need no mask. */
INLINE ivec line_mask(const bool TALL, int at, int outputs) {
  return TALL || at <= outputs - LANES ? ~(ivec){0} : vlanes() < outputs - at;
}
INLINE vec line_sum(const bool TALL, vec x) { return TALL ? x : vsplat(vsum(x)); }

INLINE void load_tall_line(aux_block from, int row, int rows, int outputs, float *line) {
  transpose(aux_row(from, row), from.stride, rows, outputs, (aux_block){line, LANES});
}

INLINE void store_tall_line(const float *line, int outputs, aux_block to, int row, int rows) {
  transpose(line, LANES, outputs, rows, (aux_block){aux_row(to, row), to.stride});
}

INLINE vec line_max(const bool TALL, const float *line, int outputs) {
  vec top = vsplat(-INFINITY);
  for (int at = 0; at < line_length(TALL, outputs); at += LANES)
    top = vmax(top, vselect(line_mask(TALL, at, outputs), vload(line + at), vsplat(-INFINITY)));
  return TALL ? top : vsplat(vlargest(top));
}

INLINE void softmax_line(const bool TALL, float *line, int outputs) {
  vec largest = line_max(TALL, line, outputs), sum = {0};
  for (int at = 0; at < line_length(TALL, outputs); at += LANES) {
    vstore(line + at, vkeep(line_mask(TALL, at, outputs), vexp(vload(line + at) - largest)));
    sum += vload(line + at);
  }
  sum = line_sum(TALL, sum);
  for (int at = 0; at < line_length(TALL, outputs); at += LANES) vstore(line + at, vload(line + at) / sum);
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
