/* The update of one row of a panel, shared by the sparse tile, the dense tile and the bias. */

/* `ahead`, if not 0, is the state of a later row. */
INLINE void update_row_with(const aux_optimizer kind, const aux_update *update, const float *gradient, float *weights,
                            float *state, int width, float keep, uintptr_t ahead) {
  const float rate = update->rate, beta1 = update->beta1, beta2 = update->beta2, epsilon = update->epsilon;
  const bool nesterov = update->nesterov;
  for (int j = 0; j < width; j += LANES) {
    if (ahead && j % AUX_PAD == 0)
      UNROLL for (int slot = 0; slot < aux_state_slots(kind); slot++) prefetch_to_l2(ahead), ahead += CACHE_LINE;
    vec g = vload(gradient + j), step;
    if (kind == AUX_STORE_GRADIENT) {
      vstore(state + j, g);
      continue;
    } else if (kind == AUX_SGD) {
      vec velocity = vfma(vsplat(beta1), vload(state + j), g);
      vstore(state + j, velocity);
      step = nesterov ? vfma(vsplat(beta1), velocity, g) : velocity;
    } else if (kind == AUX_ADAM) {
      vec mean = vfma(vsplat(beta1), vload(state + j), (1 - beta1) * g);
      vec square = vfma(vsplat(beta2), vload(state + width + j), (1 - beta2) * g * g);
      vstore(state + j, mean), vstore(state + width + j, square);
      step = mean * vreciprocal(vfma(square, vreciprocal_sqrt(vmax(vsplat(FLT_MIN), square)), vsplat(epsilon)));
    } else {
      vec square = vfma(vsplat(beta1), vload(state + j), (1 - beta1) * g * g);
      vec moved = vload(state + width + j), above = moved + epsilon;
      step = g * above * vreciprocal_sqrt(above * (square + epsilon)); /* g sqrt(above / below), with no division */
      vstore(state + j, square), vstore(state + width + j, vfma(vsplat(beta1), moved, (1 - beta1) * step * step));
    }
    vstore(weights + j, vfma(vsplat(-rate), step, keep * vload(weights + j)));
  }
}

/* One panel of the layer that a backward pass is updating. */
typedef struct {
  int first, width, state_width;
  float *weights, *state;
  int32_t *missed;
} panel_view;

INLINE panel_view view_panel(const aux_backward *pass, int first) {
  int width = aux_panel_width(pass->units, first), slots = aux_state_slots(pass->update->kind);
  size_t offset = aux_panel_offset(pass->inputs, first);
  return (panel_view){first, width, slots * width, pass->weights + offset, pass->state + (size_t)slots * offset,
                      pass->missed ? pass->missed + aux_panel_offset(pass->inputs, first / AUX_PANEL) : NULL};
}

INLINE float *weight_row(const panel_view *panel, int input) {
  return panel->weights + (ptrdiff_t)input * panel->width;
}
INLINE float *state_row(const panel_view *panel, int input) {
  return panel->state + (ptrdiff_t)input * panel->state_width;
}

INLINE void update_row(const aux_update *update, const panel_view *panel, int input, const float *gradient, float keep,
                       uintptr_t ahead) {
  float *weights = weight_row(panel, input), *state = state_row(panel, input);
  switch (update->kind) {
  case AUX_STORE_GRADIENT:
    update_row_with(AUX_STORE_GRADIENT, update, gradient, weights, state, panel->width, 1, 0);
    break;
  case AUX_SGD: update_row_with(AUX_SGD, update, gradient, weights, state, panel->width, keep, ahead); break;
  case AUX_ADAM: update_row_with(AUX_ADAM, update, gradient, weights, state, panel->width, keep, ahead); break;
  case AUX_ADADELTA: update_row_with(AUX_ADADELTA, update, gradient, weights, state, panel->width, keep, ahead);
  }
}

static void update_rows(const aux_update *update, const panel_view *shared, aux_span inputs, aux_block gradient) {
  const aux_update constants = *update;
  const panel_view panel = *shared;
  for (int input = inputs.begin; input < inputs.end; input++)
    update_row(&constants, &panel, input, aux_row(gradient, input - inputs.begin), constants.keep, 0);
}

/* The steps before `update` that passed this row by; see postponed.h. */
static void replay_missed_steps(const aux_update *update, const panel_view *panel, int input) {
  for (const aux_update *earlier = update - panel->missed[input]; earlier < update; earlier++)
    update_row(earlier, panel, input, zero_row, earlier->keep, 0);
  panel->missed[input] = 0;
}

/* Biases are not decayed. */
static void update_bias(const aux_backward *pass, aux_span units) {
  static const float one = 1;
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    panel_view panel = view_panel(pass, first);
    float gradient[AUX_PANEL];
    multiply_dense(&(dense_product){.rows = 1, .depth = pass->rows, .width = panel.width, .a = &one,
                                    .b = pass->delta.data + first, .b_step = pass->delta.stride, .start = zero_row,
                                    .c = {gradient, 0}});
    update_row(pass->update, &panel, pass->inputs, gradient, 1, 0);
  }
}

static void limit_norms(float *panel, int inputs, int width, float max_norm) {
  float factor[AUX_PANEL] = {0};
  bool over = false;
  for (int input = 0; input < inputs; input++)
    for (int j = 0; j < width; j += LANES) {
      vec w = vload(panel + (ptrdiff_t)input * width + j);
      vstore(factor + j, vfma(w, w, vload(factor + j)));
    }
  for (int j = 0; j < width; j++) {
    float norm = sqrtf(factor[j]);
    over |= norm > max_norm;
    factor[j] = norm > max_norm ? max_norm / norm : 1;
  }
  if (over) scale_units((aux_block){panel, width}, factor, (aux_span){0, inputs}, (aux_span){0, width});
}

/* After a step: limits each unit's incoming weights (unless max_norm is 0) and moves `average` toward them. */
static void finish_weights(float *weights, float *average, int inputs, int units, aux_span span, float max_norm,
                           float mix) {
  for (int first = span.begin; first < span.end; first += AUX_PANEL) {
    int width = aux_panel_width(units, first);
    size_t begin = aux_panel_offset(inputs, first), end = aux_panel_offset(inputs, first + width);
    if (max_norm > 0) limit_norms(weights + begin, inputs, width, max_norm);
    for (size_t at = begin; average && at < end; at += LANES)
      vstore(average + at, vfma(vsplat(mix), vload(weights + at) - vload(average + at), vload(average + at)));
  }
}
