/* Layers with so few outputs that they would leave most of a vector empty: here vectors run along the inputs.
 *
 * Marginalized dropout lives here too. With e the expected activations of the last hidden layer and c their variance
 * ratios, output k has the variance  sum_i c_i e_i^2 w_ik^2,  which the expected squared error adds to the squared
 * error of the mean. */
enum { THIN_UNITS = 4, THIN_VECTORS = REGISTERS / 8 };

INLINE void thin_rows(const int ROWS, aux_block input, int row, int inputs, const float *weights, float bias,
                      float *scores, ptrdiff_t score_stride) {
  vec sum[4][2] = {0};
  const float *x = aux_row(input, row);
  int i = 0;
  for (; i + LANES < inputs; i += 2 * LANES)
    UNROLL for (int v = 0; v < 2; v++) {
      vec w = vload(weights + i + v * LANES);
      UNROLL for (int r = 0; r < ROWS; r++) sum[r][v] = vfma(vload(x + r * input.stride + i + v * LANES), w, sum[r][v]);
    }
  UNROLL for (int r = 0; r < ROWS; r++) {
    if (i < inputs) sum[r][0] = vfma(vload(x + r * input.stride + i), vload(weights + i), sum[r][0]);
    scores[(row + r) * score_stride] = vsum(sum[r][0] + sum[r][1]) + bias;
  }
}

static void thin_scores(const aux_layer *layer, aux_block input, int rows, aux_block scores, float *scratch) {
  int inputs = layer->inputs;
  aux_block columns = {scratch, aux_padded(inputs)};
  const float *bias = layer->weights + (size_t)inputs * AUX_PAD;
  transpose(layer->weights, AUX_PAD, inputs, layer->units, columns);
  for (int row = 0; row < rows; row++)
    UNROLL for (int j = 0; j < AUX_PAD; j += LANES) vstore(aux_row(scores, row) + j, vsplat(0));
  for (int row = 0, step; row < rows; row += step) {
    step = rows - row >= 4 ? 4 : 1;
    for (int k = 0; k < layer->units; k++)
      if (step == 4) thin_rows(4, input, row, inputs, aux_row(columns, k), bias[k], scores.data + k, scores.stride);
      else thin_rows(1, input, row, inputs, aux_row(columns, k), bias[k], scores.data + k, scores.stride);
  }
}

static void output_variance(const aux_layer *layer, const float *ratio, aux_block input, int rows, aux_block variance) {
  for (int first = 0; first < layer->units; first += AUX_PANEL) {
    int width = aux_panel_width(layer->units, first);
    const float *panel = layer->weights + aux_panel_offset(layer->inputs, first);
    for (int row = 0; row < rows; row++)
      for (int j = 0; j < width; j += LANES) {
        vec sum = {0};
        for (int i = 0; ratio && first + j < layer->units && i < layer->inputs; i++) {
          vec term = aux_row(input, row)[i] * vload(panel + (ptrdiff_t)i * width + j);
          sum = vfma(ratio[i] * term, term, sum);
        }
        vstore(aux_row(variance, row) + first + j, sum);
      }
  }
}

/* The delta of the layer below, given the gradient of its activations. `at` holds its slope unless it is a ReLU. */
INLINE void store_delta(float *at, vec gradient, vec activation, const float *relu_gain, int unit) {
  vstore(at, relu_gain ? vkeep(activation > 0, gradient * vload(relu_gain + unit)) : gradient * vload(at));
}

/* A few outputs and a few vectors of inputs. The blocks are by output, or by row, and start at the first input. */
typedef struct {
  int input, output;
  const float *weights;
  float *gradient, *passed;
} thin_strip;

/* One pass over the rows gives both gradients. */
INLINE void thin_backward_tile(const int OUTPUTS, const int VECTORS, const bool MARGINAL, const aux_backward *shared,
                               thin_strip strip) {
  const aux_backward pass = *shared;
  const bool first = strip.output == 0, last = strip.output + OUTPUTS == pass.units;
  vec w[2][THIN_VECTORS], gradient[2][THIN_VECTORS] = {0}, activity[THIN_VECTORS] = {0}, pull[THIN_VECTORS] = {0};
  UNROLL for (int v = 0; v < VECTORS; v++)
    UNROLL for (int k = 0; k < OUTPUTS; k++) {
      w[k][v] = vload(strip.weights + k * AUX_UNIT_BLOCK + v * LANES);
      if (MARGINAL) pull[v] += 2.0f * vload(pass.variance_ratio + strip.input + v * LANES) * w[k][v] * w[k][v];
    }
  for (int row = 0; row < pass.rows; row++) {
    const float *delta = aux_row(pass.delta, row) + strip.output;
    UNROLL for (int v = 0; v < VECTORS; v++) {
      int unit = strip.input + v * LANES;
      float *passed = strip.passed + (ptrdiff_t)row * AUX_UNIT_BLOCK + v * LANES;
      vec x = vload(aux_row(pass.input.dense, row) + unit), back = first ? vsplat(0) : vload(passed);
      if (MARGINAL) {
        vec weighted = x * pass.row_weight[row];
        activity[v] = vfma(weighted, x, activity[v]), back = vfma(weighted, pull[v], back);
      }
      UNROLL for (int k = 0; k < OUTPUTS; k++)
        gradient[k][v] = vfma(vsplat(delta[k]), x, gradient[k][v]), back = vfma(vsplat(delta[k]), w[k][v], back);
      if (!last) vstore(passed, back);
      else if (pass.input_delta.data) store_delta(aux_row(pass.input_delta, row) + unit, back, x, pass.relu_gain, unit);
    }
  }
  UNROLL for (int v = 0; v < VECTORS; v++) {
    int unit = strip.input + v * LANES;
    UNROLL for (int k = 0; k < OUTPUTS; k++) {
      if (MARGINAL) gradient[k][v] += 2.0f * vload(pass.variance_ratio + unit) * activity[v] * w[k][v];
      vstore(strip.gradient + k * AUX_UNIT_BLOCK + v * LANES, gradient[k][v]);
    }
    vec loss = activity[v] * pull[v] * (0.5f * (float)pass.rows);
    for (int i = 0; MARGINAL && i < aux_min(LANES, pass.inputs - unit); i++) pass.variance_loss[unit + i] += loss[i];
  }
}

INLINE void thin_backward_strip(const int OUTPUTS, const bool MARGINAL, const aux_backward *pass, thin_strip strip,
                                int count) {
  for (int step; count > 0; count -= step) {
    step = count > (THIN_VECTORS - 1) * LANES ? THIN_VECTORS * LANES : LANES;
    if (step > LANES) thin_backward_tile(OUTPUTS, THIN_VECTORS, MARGINAL, pass, strip);
    else thin_backward_tile(OUTPUTS, 1, MARGINAL, pass, strip);
    strip.input += step, strip.weights += step, strip.gradient += step, strip.passed += step;
  }
}

/* At most AUX_UNIT_BLOCK inputs, and all units. */
static void sweep_thin(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  const aux_update update = *pass->update;
  int count = inputs.end - inputs.begin;
  aux_block weights = {scratch, AUX_UNIT_BLOCK}, by_output = {scratch + BLOCK, AUX_UNIT_BLOCK};
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    int outputs = aux_min(AUX_PANEL, pass->units - first);
    transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, weights);
    for (int k = 0, step; k < outputs; k += step) {
      thin_strip strip = {inputs.begin, first + k, aux_row(weights, k), aux_row(by_output, k), scratch + 2 * BLOCK};
      step = pass->variance_ratio || outputs - k == 1 ? 1 : 2;
      if (pass->variance_ratio) thin_backward_strip(1, true, pass, strip, count);
      else if (step == 1) thin_backward_strip(1, false, pass, strip, count);
      else thin_backward_strip(2, false, pass, strip, count);
    }
    aux_block gradient = {scratch, panel.width};
    if (outputs < panel.width) memset(gradient.data, 0, (size_t)(count * panel.width) * sizeof(float));
    transpose(by_output.data, by_output.stride, outputs, count, gradient);
    update_rows(&update, &panel, inputs, gradient);
  }
}
