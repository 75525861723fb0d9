/* The size of the weights: limits the length of each unit's after a step, and finds the largest of all. */

static void limit_panel(aux_block weights, int inputs, int width, float max_norm) {
  float factor[AUX_PANEL] = {0};
  bool over = false;
  for (int input = 0; input < inputs; input++)
    for (int j = 0; j < width; j += LANES) {
      vec w = vload(aux_row(weights, input) + j);
      vstore(factor + j, vfma(w, w, vload(factor + j)));
    }
  for (int j = 0; j < width; j++) {
    float norm = sqrtf(factor[j]);
    over |= norm > max_norm;
    factor[j] = norm > max_norm ? max_norm / norm : 1;
  }
  if (over) scale_units(weights, factor, (aux_span){0, inputs}, (aux_span){0, width});
}

static void limit_unit(float *weights, int inputs, float max_norm) {
  vec squares = {0};
  for (int i = 0; i < inputs; i += LANES) squares = vfma(vload(weights + i), vload(weights + i), squares);
  float norm = sqrtf(vsum(squares));
  for (int i = 0; norm > max_norm && i < inputs; i += LANES)
    vstore(weights + i, vload(weights + i) * (max_norm / norm));
}

/* The averaged weights have waited for the limit, and follow here. */
static void limit_norms(const aux_backward *pass, aux_span units, float max_norm) {
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = view_panel(pass, first);
    if (pass->by_unit)
      for (int unit = 0; unit < pass->units; unit++)
        limit_unit(panel.weights + (ptrdiff_t)unit * aux_padded(pass->inputs), pass->inputs, max_norm);
    else limit_panel((aux_block){panel.weights, panel.width}, pass->inputs, panel.width, max_norm);
    if (panel.average)
      follow_weights(panel.average, panel.weights, aux_panel_offset(bias_row(pass), panel.width), pass->update->mix);
  }
}

/* The largest magnitude, or NaN if there is one: as integers, the bits of magnitudes are in just that order. */
static float largest_weight(const float *weights, size_t count) {
  int32_t largest = 0, bits;
  for (size_t i = 0; i < count; i++) {
    memcpy(&bits, weights + i, sizeof bits);
    largest = aux_max(largest, bits & INT32_MAX);
  }
  float magnitude;
  memcpy(&magnitude, &largest, sizeof magnitude);
  return magnitude;
}
