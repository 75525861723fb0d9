/* Work across a row's outputs is done on lines. A wide line is one row. With at most AUX_PAD outputs, a tall line
 * gives each of LANES rows a lane and each output a vector, so that no sum has to cross lanes. */
enum { TALL_LINE = AUX_PAD * LANES };

INLINE int line_length(const bool TALL, int outputs) { return TALL ? outputs * LANES : outputs; }
INLINE ivec line_mask(const bool TALL, int at, int outputs) { return TALL ? ~(ivec){0} : vlanes() < outputs - at; }
INLINE vec line_sum(const bool TALL, vec x) { return TALL ? x : vsplat(vsum(x)); }

INLINE void load_tall_line(aux_block from, int row, int rows, int outputs, float *line) {
  transpose(aux_row(from, row), from.stride, rows, outputs, (aux_block){line, LANES});
}

INLINE void store_tall_line(const float *line, int outputs, aux_block to, int row, int rows) {
  transpose(line, LANES, outputs, rows, (aux_block){aux_row(to, row), to.stride});
}

/* Writes exp(score - largest) and returns its sum. */
INLINE vec shifted_exponentials(const bool TALL, const float *scores, float *out, int outputs, vec *largest) {
  vec top = vsplat(-INFINITY), sum = {0};
  for (int at = 0; at < line_length(TALL, outputs); at += LANES)
    top = vmax(top, vselect(line_mask(TALL, at, outputs), vload(scores + at), top));
  *largest = top = TALL ? top : vsplat(vlargest(top));
  for (int at = 0; at < line_length(TALL, outputs); at += LANES) {
    vec power = vkeep(line_mask(TALL, at, outputs), vexp(vload(scores + at) - top));
    vstore(out + at, power);
    sum += power;
  }
  return line_sum(TALL, sum);
}

INLINE void softmax_line(const bool TALL, float *line, int outputs) {
  vec largest, sum = shifted_exponentials(TALL, line, line, outputs, &largest);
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
