/* Layers with so few outputs that they would leave most of a vector empty: here vectors run along the inputs.
 *
 * Marginalized dropout lives here too. With e the expected activations of the last hidden layer and c their variance
 * ratios, output k has the variance  sum_i c_i e_i^2 w_ik^2,  which the expected squared error adds to the squared
 * error of the mean. */

INLINE void thin_rows(const int ROWS, aux_block input, int row, int inputs, const float *weights, float bias,
                      float *scores, ptrdiff_t score_stride) {
  vec sum[4][2] = {0}, whole[4];
  const float *x = aux_row(input, row);
  int i = 0;
  for (; i + LANES < inputs; i += 2 * LANES)
    UNROLL for (int v = 0; v < 2; v++) {
      vec w = vload(weights + i + v * LANES);
      UNROLL for (int r = 0; r < ROWS; r++) sum[r][v] = vfma(vload(x + r * input.stride + i + v * LANES), w, sum[r][v]);
    }
  UNROLL for (int r = 0; r < ROWS; r++) {
    if (i < inputs) sum[r][0] = vfma(vload(x + r * input.stride + i), vload(weights + i), sum[r][0]);
    whole[r] = sum[r][0] + sum[r][1];
  }
  const vec totals = vsum_some(ROWS, whole) + bias;
  UNROLL for (int r = 0; r < ROWS; r++) scores[(row + r) * score_stride] = totals[r];
}

/* scores[row * row_step + k * unit_step], for unit k's weights in row k of `weights`. */
static void thin_product(aux_block input, int rows, int inputs, aux_block weights, int units, const float *bias,
                         float *scores, ptrdiff_t row_step, ptrdiff_t unit_step) {
  for (int row = 0, step; row < rows; row += step) {
    step = rows - row >= 4 ? 4 : 1;
    for (int k = 0; k < units; k++)
      if (step == 4) thin_rows(4, input, row, inputs, aux_row(weights, k), bias[k], scores + k * unit_step, row_step);
      else thin_rows(1, input, row, inputs, aux_row(weights, k), bias[k], scores + k * unit_step, row_step);
  }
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
  const float *biases = biases_after(layer, inputs, 0);
  thin_product(input, rows, count, weights, layer->units, biases, scores.data, scores.stride, 1);
}

/* What some inputs add to the scores of a layer that is stored by unit, in as few cache lines as they fit. */
static void partial_scores(const aux_forward *pass, aux_span rows, aux_span inputs, aux_block by_unit) {
  const aux_layer *layer = pass->layer;
  aux_block input = {aux_row(pass->input.dense, rows.begin) + inputs.begin, pass->input.dense.stride};
  aux_block weights = {(float *)layer->weights + inputs.begin, aux_padded(layer->inputs)};
  /* Other cores have read these lines, and those of the rows that come next. */
  for (int k = 0; k < layer->units; k++)
    prefetch_to_write(aux_row(by_unit, k) + rows.begin, 2 * (rows.end - rows.begin));
  thin_product(input, rows.end - rows.begin, inputs.end - inputs.begin, weights, layer->units,
               biases_after(layer, inputs, 0), by_unit.data + rows.begin, 1, by_unit.stride);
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
