/* The backward pass of a thin layer, and of one whose input's dropout is marginalized: see thin.h. */
enum { THIN_VECTORS = REGISTERS / 8 };

/* A few outputs and a few vectors of inputs. The blocks are by output, or by row, and start at the first input. */
typedef struct {
  int input, output;
  aux_block weights;
  float *gradient, *passed;
} thin_strip;

/* One pass over the rows gives both gradients. ALONE says that the strip has all outputs, and a ReLU layer below. */
INLINE void thin_backward_tile(const int OUTPUTS, const int VECTORS, const bool MARGINAL, const bool ALONE,
                               const aux_backward *shared, thin_strip strip) {
  const aux_backward pass = *shared;
  const bool first = ALONE || strip.output == 0, last = strip.output + OUTPUTS == pass.units;
  vec w[2][THIN_VECTORS], gradient[2][THIN_VECTORS] = {0}, activity[THIN_VECTORS] = {0}, pull[THIN_VECTORS];
  UNROLL for (int v = 0; v < VECTORS; v++) {
    int unit = strip.input + v * LANES;
    UNROLL for (int k = 0; k < OUTPUTS; k++) {
      vec weight = vload(aux_row(strip.weights, k) + v * LANES);
      w[k][v] = ALONE ? weight * vload(pass.relu_gain + unit) : weight;
      if (MARGINAL) pull[v] = 2.0f * vload(pass.variance_ratio + unit) * weight * w[k][v];
    }
  }
  for (int row = 0; row < pass.rows; row++) {
    vec delta[2], row_weight = vsplat(MARGINAL ? pass.row_weight[row] : 0);
    UNROLL for (int k = 0; k < OUTPUTS; k++) delta[k] = vsplat(aux_row(pass.delta, row)[strip.output + k]);
    float *input = aux_row(pass.input.dense, row) + strip.input;
    float *passed = strip.passed + (ptrdiff_t)row * AUX_UNIT_BLOCK;
    UNROLL for (int v = 0; v < VECTORS; v++) {
      int unit = strip.input + v * LANES;
      vec x = vload(input + v * LANES);
      vec back = first ? delta[0] * w[0][v] : vfma(delta[0], w[0][v], vload(passed + v * LANES));
      UNROLL for (int k = 1; k < OUTPUTS; k++) back = vfma(delta[k], w[k][v], back);
      UNROLL for (int k = 0; k < OUTPUTS; k++) gradient[k][v] = vfma(delta[k], x, gradient[k][v]);
      if (MARGINAL) activity[v] = vfma(x * row_weight, x, activity[v]), back = vfma(x * row_weight, pull[v], back);
      if (ALONE) vstore(input + v * LANES, vkeep((ivec)x > 0, back)); /* as integers, on any port */
      else if (!last) vstore(passed + v * LANES, back);
      else if (pass.input_delta.data) store_delta(aux_row(pass.input_delta, row) + unit, back, x, pass.relu_gain, unit);
    }
  }
  UNROLL for (int v = 0; v < VECTORS; v++) {
    int unit = strip.input + v * LANES;
    if (MARGINAL) {
      vec weight = vload(strip.weights.data + v * LANES);
      vec half = vload(pass.variance_ratio + unit) * activity[v] * weight;
      gradient[0][v] += 2.0f * half;
      for (int i = 0; i < LANES; i++) pass.variance_loss[unit + i] += (half * weight)[i];
    }
    UNROLL for (int k = 0; k < OUTPUTS; k++) vstore(strip.gradient + k * AUX_UNIT_BLOCK + v * LANES, gradient[k][v]);
  }
}

INLINE void thin_backward_strip(const int OUTPUTS, const bool MARGINAL, const aux_backward *pass, thin_strip strip,
                                int count) {
  const bool alone = OUTPUTS == pass->units && pass->relu_gain;
  for (int step; count > 0; count -= step) {
    step = count > (THIN_VECTORS - 1) * LANES ? THIN_VECTORS * LANES : LANES;
    if (step > LANES && alone) thin_backward_tile(OUTPUTS, THIN_VECTORS, MARGINAL, true, pass, strip);
    else if (alone) thin_backward_tile(OUTPUTS, 1, MARGINAL, true, pass, strip);
    else if (step > LANES) thin_backward_tile(OUTPUTS, THIN_VECTORS, MARGINAL, false, pass, strip);
    else thin_backward_tile(OUTPUTS, 1, MARGINAL, false, pass, strip);
    strip.input += step, strip.weights.data += step, strip.gradient += step, strip.passed += step;
  }
}

/* At most AUX_UNIT_BLOCK inputs, and all units. Weights that lie in panels are transposed on the way in and out. */
static void sweep_thin(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  enum { BLOCK = AUX_UNIT_BLOCK * AUX_PANEL };
  /* Stored by unit, whole rows are updated, so their padding needs its gradient of zero too. */
  const int length = aux_padded(pass->inputs);
  const int count = (pass->by_unit ? aux_padded(inputs.end) : inputs.end) - inputs.begin;
  aux_block weights = {scratch, AUX_UNIT_BLOCK}, by_output = {scratch + BLOCK, AUX_UNIT_BLOCK};
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    int outputs = aux_min(AUX_PANEL, pass->units - first);
    if (pass->by_unit) weights = (aux_block){panel.weights + inputs.begin, length};
    else transpose(weight_row(&panel, inputs.begin), panel.width, count, outputs, weights);
    for (int k = 0, step; k < outputs; k += step) {
      thin_strip strip = {inputs.begin, first + k, aux_rows_from(weights, k), aux_row(by_output, k),
                          scratch + 2 * BLOCK};
      step = pass->variance_ratio || outputs - k == 1 ? 1 : 2;
      if (pass->variance_ratio) thin_backward_strip(1, true, pass, strip, count);
      else if (step == 1) thin_backward_strip(1, false, pass, strip, count);
      else thin_backward_strip(2, false, pass, strip, count);
    }
    update_biases(pass, inputs, first);
    if (pass->by_unit) {
      for (int k = 0, row = inputs.begin / AUX_PAD; k < outputs; k++, row += length / AUX_PAD)
        update_rows(pass->update, &panel, (aux_span){row, row + count / AUX_PAD},
                    (aux_block){aux_row(by_output, k), AUX_PAD});
    } else {
      aux_block gradient = {scratch, panel.width};
      if (outputs < panel.width) memset(gradient.data, 0, (size_t)(count * panel.width) * sizeof(float));
      transpose(by_output.data, by_output.stride, outputs, count, gradient);
      update_rows(pass->update, &panel, inputs, gradient);
    }
  }
}
