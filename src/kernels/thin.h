/* Layers with so few outputs that they would leave most of a vector empty: here vectors run along the inputs.
 *
 * Marginalized dropout lives here too. With e the expected activations of the last hidden layer and c their variance
 * ratios, output k has the variance  sum_i c_i e_i^2 w_ik^2,  which the expected squared error adds to the squared
 * error of the mean. */

/* scores[row * row_step + k * unit_step], for unit k's weights in row k of `weights`. */
typedef struct {
  aux_block input, weights;
  int rows, inputs, units;
  const float *bias;
  float *scores;
  ptrdiff_t row_step, unit_step;
} thin_product;

/* Adding up the lanes is a long chain, so a tile has as many sums as the registers allow, up to one a lane. */
enum { THIN_SUMS = REGISTERS / 4 < LANES ? REGISTERS / 4 : LANES };

INLINE void thin_tile(const int ROWS, const int UNITS, const thin_product *p, vec bias, int row, int unit) {
  vec sum[THIN_SUMS][2] = {0}, whole[THIN_SUMS];
  const float *x = aux_row(p->input, row), *w = aux_row(p->weights, unit);
  const ptrdiff_t x_stride = p->input.stride, w_stride = p->weights.stride;
  for (const float *end = w + p->inputs; w < end; x += 2 * LANES, w += 2 * LANES)
    UNROLL for (int v = 0; v < 2; v++) {
      if (v && w + LANES >= end) break;
      UNROLL for (int r = 0; r < ROWS; r++) {
        vec input = vload(x + r * x_stride + v * LANES);
        if (UNITS > 1) input = vin_register(input);
        UNROLL for (int k = 0; k < UNITS; k++)
          sum[r * UNITS + k][v] = vfma(input, vload(w + k * w_stride + v * LANES), sum[r * UNITS + k][v]);
      }
    }
  UNROLL for (int i = 0; i < ROWS * UNITS; i++) whole[i] = sum[i][0] + sum[i][1];
  const vec totals = vsum_some(ROWS * UNITS, whole) + bias;
  UNROLL for (int i = 0; i < ROWS * UNITS; i++)
    p->scores[(row + i / UNITS) * p->row_step + (unit + i % UNITS) * p->unit_step] = totals[i];
}

INLINE void thin_strip_forward(const int UNITS, const thin_product *p, int unit) {
  const int ROWS = THIN_SUMS / UNITS;
  vec bias = {0};
  UNROLL for (int i = 0; i < LANES; i++) bias[i] = p->bias[unit + i % UNITS];
  int row = 0;
  for (; p->rows - row >= ROWS; row += ROWS) thin_tile(ROWS, UNITS, p, bias, row, unit);
  for (; row < p->rows; row++) thin_tile(1, UNITS, p, bias, row, unit);
}

static __attribute__((noinline)) void multiply_thin(const thin_product *p) {
  for (int unit = 0; unit + 2 <= p->units; unit += 2) thin_strip_forward(2, p, unit);
  if (p->units % 2) thin_strip_forward(1, p, p->units - 1);
}

/* Only a layer's last inputs bring the biases to their share of the scores. */
INLINE const float *biases_after(const aux_layer *layer, aux_span inputs, int first) {
  if (inputs.end < layer->inputs) return zero_row;
  return aux_panel_rows(layer, first, aux_bias_row(layer->inputs, layer->units, layer->by_unit)).data;
}

/* `input` starts at the first of `inputs`. */
static void thin_scores(const aux_layer *layer, aux_block input, int rows, aux_span inputs, aux_block scores,
                        float *scratch) {
  const int count = inputs.end - inputs.begin;
  aux_block weights = {layer->by_unit ? (float *)layer->weights + inputs.begin : scratch, aux_padded(layer->inputs)};
  if (!layer->by_unit) transpose(layer->weights + inputs.begin * AUX_PAD, AUX_PAD, count, layer->units, weights);
  for (int row = 0; row < rows; row++)
    UNROLL for (int j = 0; j < AUX_PAD; j += LANES) vstore(aux_row(scores, row) + j, vsplat(0));
  multiply_thin(&(thin_product){input, weights, rows, count, layer->units, biases_after(layer, inputs, 0), scores.data,
                                scores.stride, 1});
}

/* What some inputs add to the scores of a layer that is stored by unit, in as few cache lines as they fit. */
static void partial_scores(const aux_forward *pass, aux_span rows, aux_span inputs, aux_block by_unit) {
  const aux_layer *layer = pass->layer;
  aux_block input = strip_at(pass->input.dense, rows.begin, inputs.begin);
  aux_block weights = {(float *)layer->weights + inputs.begin, aux_padded(layer->inputs)};
  /* Other cores have read these lines, and those of the rows that come next. */
  for (int k = 0; k < layer->units; k++)
    prefetch_to_write(aux_row(by_unit, k) + rows.begin, 2 * (rows.end - rows.begin));
  multiply_thin(&(thin_product){input, weights, rows.end - rows.begin, inputs.end - inputs.begin, layer->units,
                                biases_after(layer, inputs, 0), by_unit.data + rows.begin, 1, by_unit.stride});
}

static void variance_by_unit(const aux_layer *layer, const float *ratio, aux_block input, int rows,
                             aux_block variance) {
  for (int row = 0; row < rows; row++)
    for (int k = 0; k < layer->units; k++) {
      const float *weights = layer->weights + (ptrdiff_t)k * aux_padded(layer->inputs);
      vec sum = {0};
      for (int i = 0; ratio && i < layer->inputs; i += LANES) {
        vec term = vload(aux_row(input, row) + i) * vload(weights + i);
        sum = vfma(vload(ratio + i) * term, term, sum);
      }
      aux_row(variance, row)[k] = vsum(sum);
    }
}

static void variance_by_panel(const aux_layer *layer, const float *ratio, aux_block input, int rows,
                              aux_block variance) {
  for (int first = 0; first < layer->units; first += AUX_PANEL) {
    const aux_block panel = aux_panel_rows(layer, first, 0);
    for (int row = 0; row < rows; row++)
      for (int j = 0; j < panel.stride; j += LANES) {
        vec sum = {0};
        for (int i = 0; ratio && first + j < layer->units && i < layer->inputs; i++) {
          vec term = aux_row(input, row)[i] * vload(aux_row(panel, i) + j);
          sum = vfma(ratio[i] * term, term, sum);
        }
        vstore(aux_row(variance, row) + first + j, sum);
      }
  }
}

static void output_variance(const aux_layer *layer, const float *ratio, aux_block input, int rows, aux_block variance) {
  (layer->by_unit ? variance_by_unit : variance_by_panel)(layer, ratio, input, rows, variance);
}
