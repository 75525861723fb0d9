/* The epilogue of every tile: additive noise, then the activation, then dropout. */

INLINE vec activation_of(const aux_activation activation, vec score, vec *slope) {
  vec y;
  switch (activation) {
  case AUX_RELU: *slope = vkeep(score > 0, vsplat(1)); return vmax(vsplat(0), score);
  case AUX_SIGMOID: y = vsigmoid(score), *slope = y * (1.0f - y); return y;
  case AUX_TANH: y = vtanh(score), *slope = vfma(-y, y, vsplat(1)); return y;
  case AUX_SILU: y = vsigmoid(score), *slope = vfma(score * y, 1.0f - y, y); return score * y;
  case AUX_EXP: return *slope = vselect(score > 87, vsplat(INFINITY), vexp(score));
  default: *slope = vsplat(1); return score;
  }
}

INLINE void activate_with(const aux_activation activation, aux_block values, aux_block slopes, aux_span rows,
                          aux_span units) {
  for (int row = rows.begin; row < rows.end; row++)
    for (int unit = units.begin; unit < units.end; unit += LANES) {
      vec slope;
      vstore(aux_row(values, row) + unit, activation_of(activation, vload(aux_row(values, row) + unit), &slope));
      if (slopes.data) vstore(aux_row(slopes, row) + unit, slope);
    }
}

/* The activation averaged over every outcome of the kicks from `place` on. */
static vec mean_over_kicks(const aux_forward *pass, int place, int unit, vec score) {
  const aux_noise_stack *stack = &pass->layer->noise;
  while (place < stack->count && stack->noises[place].kind != AUX_KICK) place++;
  vec slope;
  if (place == stack->count) return activation_of(pass->layer->activation, score, &slope);
  noise_site site = {&stack->noises[place], pass->draw, pass->position, place};
  vec rate = vload(site.noise->rate + unit), kicked = score + vload(site.noise->weight + unit) * noise_level(site);
  return (1.0f - rate) * mean_over_kicks(pass, place + 1, unit, score) +
         rate * mean_over_kicks(pass, place + 1, unit, kicked);
}

static void apply_activation(const aux_forward *pass, aux_span rows, aux_span units) {
  aux_block values = pass->output, slopes = pass->slope;
  bool kicks = false;
  for (int place = 0; place < pass->layer->noise.count; place++)
    kicks |= pass->layer->noise.noises[place].kind == AUX_KICK;
  if (kicks && !pass->draw->random) {
    for (int row = rows.begin; row < rows.end; row++)
      for (int unit = units.begin; unit < units.end; unit += LANES)
        vstore(aux_row(values, row) + unit, mean_over_kicks(pass, 0, unit, vload(aux_row(values, row) + unit)));
    return;
  }
  switch (pass->layer->activation) {
  case AUX_RELU: activate_with(AUX_RELU, values, slopes, rows, units); break;
  case AUX_SIGMOID: activate_with(AUX_SIGMOID, values, slopes, rows, units); break;
  case AUX_TANH: activate_with(AUX_TANH, values, slopes, rows, units); break;
  case AUX_SILU: activate_with(AUX_SILU, values, slopes, rows, units); break;
  case AUX_EXP: activate_with(AUX_EXP, values, slopes, rows, units); break;
  default: activate_with(AUX_IDENTITY, values, slopes, rows, units);
  }
}

static void apply_layer_noise(const aux_forward *pass, bool dropout, aux_span rows, aux_span units) {
  const aux_noise_stack *stack = &pass->layer->noise;
  for (int place = 0; place < stack->count; place++)
    if ((stack->noises[place].kind == AUX_DROPOUT) == dropout)
      apply_noise((noise_site){&stack->noises[place], pass->draw, pass->position, place}, pass->output, pass->slope,
                  rows, units);
}

static void clear_padding(aux_block block, aux_span rows, int units) {
  for (int unit = units & -LANES; unit < aux_padded(units); unit += LANES)
    for (int row = rows.begin; row < rows.end; row++)
      vstore(aux_row(block, row) + unit, vkeep(vlanes() < units - unit, vload(aux_row(block, row) + unit)));
}

/* Whether a tile may apply the activation as it stores the scores, which leaves only finish_activation to do. */
static bool starts_with_plain_relu(const aux_forward *pass) {
  bool plain = pass->layer->activation == AUX_RELU && !pass->raw && !pass->slope.data;
  for (int place = 0; place < pass->layer->noise.count; place++)
    plain &= pass->layer->noise.noises[place].kind == AUX_DROPOUT;
  return plain;
}

static void finish_activation(const aux_forward *pass, aux_span rows, aux_span units) {
  apply_layer_noise(pass, true, rows, units);
  if (units.end < pass->layer->units) return;
  clear_padding(pass->output, rows, pass->layer->units);
  if (pass->slope.data) clear_padding(pass->slope, rows, pass->layer->units);
}

/* Turns scores into activations in place, a few kilobytes at a time so that all passes run in the first cache. */
static void activate(const aux_forward *pass, aux_span rows, aux_span units) {
  int step = 4 * aux_max(1, 1024 / (units.end - units.begin));
  for (int row = rows.begin; row < rows.end; row += step) {
    aux_span some = {row, aux_min(row + step, rows.end)};
    apply_layer_noise(pass, false, some, units);
    apply_activation(pass, some, units);
    finish_activation(pass, some, units);
  }
}
