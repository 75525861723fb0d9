/* Losses of one row, summed over its outputs. Cross-entropies and Poisson take raw scores. */

INLINE vec cell_loss(const aux_loss *loss, int unit, vec score, vec target, vec *gradient) {
  vec error = score - target, clipped, small;
  switch (loss->kind) {
  case AUX_HUBER:
    clipped = vmin(vload(loss->parameter + unit), vmax(-vload(loss->parameter + unit), error));
    *gradient = clipped;
    return clipped * (error - 0.5f * clipped);
  case AUX_QUANTILE:
    *gradient = vkeep(error > 0, vsplat(1)) - vload(loss->parameter + unit);
    return *gradient * error;
  case AUX_BINARY_ENTROPY:
    target = vfma(vsplat(loss->smoothing), 0.5f - target, target);
    small = vexp(-vabs(score));
    *gradient = vselect(score > 0, vsplat(1), small) / (1.0f + small) - target;
    return vmax(vsplat(0), score) - score * target + vlog1p(small);
  case AUX_POISSON: /* half the deviance, which is 0 at a perfect fit */
    *gradient = vexp(score) - target;
    return *gradient + target * (vlog(vmax(vsplat(FLT_MIN), target)) - score);
  default: *gradient = 2.0f * error; return error * error;
  }
}

/* For losses of activated outputs, `delta` arrives as their slope. */
INLINE float cellwise_loss(const aux_loss *loss, const float *scores, const float *targets, float weight, float *delta) {
  vec sum = {0};
  for (int unit = 0; unit < loss->outputs; unit += LANES) {
    vec target = vload(targets + unit), gradient;
    ivec present = (target == target) & (vlanes() < loss->outputs - unit);
    sum += vkeep(present, cell_loss(loss, unit, vload(scores + unit), target, &gradient));
    if (loss->kind < AUX_SOFTMAX_ENTROPY) gradient *= vload(delta + unit);
    vstore(delta + unit, vkeep(present, gradient * weight));
  }
  return vsum(sum);
}

/* The targets need not sum to 1: word counts weigh a document by its length. */
INLINE float softmax_loss(const aux_loss *loss, const float *scores, const float *targets, float weight, float *delta) {
  int outputs = loss->outputs;
  float largest, sum = shifted_exponentials(scores, delta, outputs, &largest), mass = 1;
  if (!loss->labels) {
    vec total = {0};
    for (int unit = 0; unit < outputs; unit += LANES) total += vload(targets + unit);
    mass = vsum(total);
  }
  vec log_sum = vlog(vsplat(sum)), entropy = {0}, spread = vsplat(loss->smoothing * mass / (float)outputs);
  for (int unit = 0; unit < outputs; unit += LANES) {
    vec target = vkeep(vlanes() < outputs - unit, vfma(vsplat(1 - loss->smoothing), vload(targets + unit), spread));
    entropy = vfma(target, log_sum - (vload(scores + unit) - largest), entropy);
    vstore(delta + unit, weight * vfma(vsplat(mass / sum), vload(delta + unit), -target));
  }
  return vsum(entropy);
}

/* Writes row_weight * d loss / d score and adds row_weight * loss to row_loss. Scratch holds one row of targets. */
static void loss_rows(const aux_loss *loss, aux_selection selection, aux_span rows, aux_block scores,
                      const float *row_weight, aux_block delta, double *row_loss, float *targets) {
  for (int row = rows.begin; row < rows.end; row++) {
    int64_t source = aux_selected(selection, row);
    if (loss->labels) {
      int label = loss->labels[source];
      for (int unit = 0; unit < loss->outputs; unit += LANES) vstore(targets + unit, vkeep(vlanes() == label - unit, vsplat(1)));
    } else if (loss->outputs == 1 && !loss->transform && !loss->targets.indptr) {
      vstore(targets, vsplat((float)matrix_value(&loss->targets, source * loss->targets.row_stride)));
      if (loss->kind == AUX_SOFTMAX_ENTROPY) vstore(targets, vkeep(vlanes() == 0, vload(targets)));
    } else {
      gather_row(&loss->targets, loss->transform, source, loss->outputs, targets);
    }
    float value = loss->kind == AUX_SOFTMAX_ENTROPY
                      ? softmax_loss(loss, aux_row(scores, row), targets, row_weight[row], aux_row(delta, row))
                      : cellwise_loss(loss, aux_row(scores, row), targets, row_weight[row], aux_row(delta, row));
    row_loss[row] += (double)row_weight[row] * value;
  }
}
