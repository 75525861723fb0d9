/* Losses, summed over a row's outputs. Without a slope, they may write their gradient over the scores. */

INLINE vec cell_loss(const aux_loss_kind KIND, float smoothing, vec parameter, vec score, vec target, vec *gradient) {
  vec error = score - target, small;
  switch (KIND) {
  case AUX_HUBER:
    *gradient = vmin(parameter, vmax(-parameter, error));
    return *gradient * (error - 0.5f * *gradient);
  case AUX_QUANTILE:
    *gradient = vkeep(error > 0, vsplat(1)) - parameter;
    return *gradient * error;
  case AUX_BINARY_ENTROPY:
    target = vfma(vsplat(smoothing), 0.5f - target, target);
    small = vexp(-vabs(score));
    *gradient = vselect(score > 0, vsplat(1), small) / (1.0f + small) - target;
    return vmax(vsplat(0), score) - score * target + vlog1p(small);
  case AUX_POISSON: /* half the deviance, which is 0 at a perfect fit */
    *gradient = vexp(score) - target;
    return *gradient + target * (vlog(vmax(vsplat(FLT_MIN), target)) - score);
  default: *gradient = 2.0f * error; return error * error;
  }
}

INLINE vec cellwise_loss(const bool TALL, const aux_loss_kind KIND, const aux_loss *shared, const float *scores,
                         const float *targets, vec weight, float *delta) {
  const aux_loss loss = *shared;
  vec sum = {0};
  EACH_VECTOR(TALL, loss.outputs, {
    vec target = vload(targets + at), gradient;
    vec parameter = TALL ? vsplat(loss.parameter[at / LANES]) : vload(loss.parameter + at);
    ivec known = (target == target) & present;
    sum += vkeep(known, cell_loss(KIND, loss.smoothing, parameter, vload(scores + at), target, &gradient));
    if (loss.has_slope) gradient *= vload(delta + at);
    vstore(delta + at, vkeep(known, gradient * weight));
  });
  return line_sum(TALL, sum);
}

/* A target for each place in a line or, where they are LISTED, one row's non-zeros. */
typedef struct { const float *value; const int32_t *index; int count; } line_targets;

/* The targets need not sum to 1: word counts weigh a document by its length. */
INLINE vec softmax_loss(const bool TALL, const bool LISTED, const aux_loss *loss, const float *scores,
                        line_targets targets, vec weight, float *delta, const float *next_scores) {
  const int outputs = loss->outputs;
  const float sharpness = 1 - loss->smoothing, share = loss->smoothing / (float)outputs;
  vec largest = line_max(TALL, scores, outputs), mass = {0}, on_targets = {0}, on_all = {0}, sum = {0};
  if (LISTED) {
    double total = 0, product = 0;
    for (int e = 0; e < targets.count; e++)
      total += targets.value[e], product += targets.value[e] * (scores[targets.index[e]] - largest[0]);
    mass[0] = (float)total, on_targets[0] = (float)product;
  }
  EACH_VECTOR(TALL, outputs, {
    if (!TALL) prefetch_to_l2((uintptr_t)(next_scores + at));
    vec shifted = vkeep(present, vload(scores + at) - largest), power = vkeep(present, vexp(shifted));
    if (!LISTED) mass += vload(targets.value + at), on_targets = vfma(vload(targets.value + at), shifted, on_targets);
    sum += power, on_all += shifted;
    vstore(delta + at, power);
  });
  mass = line_sum(TALL, mass), sum = line_sum(TALL, sum);
  vec scale = weight * mass / sum, spread = weight * mass * share, pull = weight * sharpness;
  EACH_VECTOR(TALL, outputs, {
    vec wanted = LISTED ? spread : vfma(pull, vload(targets.value + at), spread);
    vstore(delta + at, vkeep(present, vfma(scale, vload(delta + at), -wanted)));
  });
  for (int e = 0; LISTED && e < targets.count; e++) delta[targets.index[e]] -= pull[0] * targets.value[e];
  return mass * vlog(sum) - line_sum(TALL, sharpness * on_targets + share * mass * on_all);
}

INLINE vec line_loss(const bool TALL, const aux_loss *loss, const float *scores, const float *targets, vec weight,
                     float *delta, const float *next_scores) {
  if (loss->kind == AUX_SOFTMAX_ENTROPY)
    return softmax_loss(TALL, false, loss, scores, (line_targets){.value = targets}, weight, delta, next_scores);
  /* The squared error is so cheap that choosing it for each vector would be a good part of its cost. */
  if (loss->kind == AUX_SQUARED) return cellwise_loss(TALL, AUX_SQUARED, loss, scores, targets, weight, delta);
  return cellwise_loss(TALL, loss->kind, loss, scores, targets, weight, delta);
}

/* The rows up to `end` are to be read. */
INLINE row_source source_of_targets(const aux_loss *loss, aux_selection selection, int end) {
  return (row_source){&loss->targets, loss->transform, selection, loss->outputs, loss->outputs, end};
}

INLINE void read_labels(const aux_loss *loss, aux_selection selection, aux_span rows, int32_t *restrict to) {
  const void *const labels = loss->labels;
#define READ(type) \
  for (int r = rows.begin; r < rows.end; r++) *to++ = (int32_t)((const type *)labels)[aux_selected(selection, r)]
  switch (loss->label_bytes) {
  case 1: READ(uint8_t); break;
  case 2: READ(uint16_t); break;
  case 4: READ(int32_t); break;
  default: READ(int64_t);
  }
#undef READ
}

/* The targets of up to LANES rows as a tall line. */
static void read_tall_targets(const aux_loss *loss, aux_selection selection, int row, int count, float *targets) {
  const row_source source = source_of_targets(loss, selection, row + count);
  float rows[LANES * AUX_PAD];
  if (!loss->targets.indptr && (loss->outputs == 1 || !fits_a_vector(&source))) {
    read_columns(&source, row, count, targets);
  } else {
    read_rows(&source, (aux_span){row, row + count}, (aux_block){rows, AUX_PAD});
    transpose(rows, AUX_PAD, count, loss->outputs, (aux_block){targets, LANES});
  }
}

INLINE void mark_classes(ivec labels, int outputs, float *targets) {
  for (int k = 0; k < outputs; k++) vstore(targets + k * LANES, vkeep(labels == k, vsplat(1)));
}

/* A line's loss is one long chain. With several lines read first, and stored last, the CPU overlaps their chains. */
enum { TALL_LINES = 4 };

/* Class numbers need no transposing, so their lines repay more outputs. Fewer such lines then share the room. */
INLINE int most_tall_outputs(const aux_loss *loss) { return loss->labels ? 3 * AUX_PAD : AUX_PAD; }

static void tall_loss(const aux_loss *loss, aux_selection selection, aux_span rows, aux_block scores,
                      const float *row_weight, aux_block delta, double *row_loss) {
  enum { ROOM = TALL_LINES * TALL_LINE };
  struct { float scores[ROOM], targets[ROOM], delta[ROOM]; } lines;
  const int length = loss->outputs * LANES;
  float values[TALL_LINES * LANES];
  int32_t labels[TALL_LINES * LANES];
  int row, at;
  if (loss->labels) {
    vstore_int(labels + ((rows.end - rows.begin - 1) & -LANES), (ivec){0}); /* for the lanes past the last row */
    read_labels(loss, selection, rows, labels);
  }
  for (row = rows.begin, at = 0; row < rows.end; row += LANES, at += length) {
    const int count = aux_min(LANES, rows.end - row);
    if (loss->labels) mark_classes(vload_int(labels + row - rows.begin), loss->outputs, lines.targets + at);
    else read_tall_targets(loss, selection, row, count, lines.targets + at);
    load_tall_line(scores, row, count, loss->outputs, lines.scores + at);
    if (loss->has_slope) load_tall_line(delta, row, count, loss->outputs, lines.delta + at);
  }
  for (row = rows.begin, at = 0; row < rows.end; row += LANES, at += length) {
    const vec weight = vload_first(row_weight + row, aux_min(LANES, rows.end - row));
    vstore(values + row - rows.begin,
           line_loss(true, loss, lines.scores + at, lines.targets + at, weight, lines.delta + at, NULL));
  }
  for (row = rows.begin, at = 0; row < rows.end; row += LANES, at += length)
    store_tall_line(lines.delta + at, loss->outputs, delta, row, aux_min(LANES, rows.end - row));
  for (row = rows.begin; row < rows.end; row++) row_loss[row] += (double)row_weight[row] * values[row - rows.begin];
}

/* Of many outputs. Class numbers come only with softmax. */
INLINE bool targets_are_listed(const aux_loss *loss) {
  return loss->kind == AUX_SOFTMAX_ENTROPY && (loss->labels || aux_reads_as_lists(&loss->targets, loss->transform));
}

/* The rows up to `end` are to be read. */
INLINE line_targets list_targets(const aux_loss *loss, aux_selection selection, int row, int end, float *scratch) {
  static const float one = 1;
  int32_t *index = (int32_t *)scratch + aux_padded(loss->outputs);
  const int64_t source = aux_selected(selection, row);
  if (loss->labels) {
    read_labels(loss, selection, (aux_span){row, row + 1}, index);
    return (line_targets){&one, index, 1};
  }
  fetch_csr_rows_after(&loss->targets, selection, row, end);
  ivec broken = {0}; /* targets are checked before training */
  return (line_targets){scratch, index, list_csr_row(&loss->targets, loss->transform, source, index, scratch, &broken)};
}

/* Writes row_weight * d loss / d score and adds row_weight * loss to row_loss. */
static void loss_rows(const aux_loss *loss, aux_selection selection, aux_span rows, aux_block scores,
                      const float *row_weight, aux_block delta, double *row_loss, float *scratch) {
  if (loss->outputs <= most_tall_outputs(loss)) {
    const int step = TALL_LINES * AUX_PAD / aux_padded(loss->outputs) * LANES;
    for (int row = rows.begin; row < rows.end; row += step)
      tall_loss(loss, selection, (aux_span){row, aux_min(row + step, rows.end)}, scores, row_weight, delta, row_loss);
    return;
  }
  const aux_block targets = {scratch, aux_padded(loss->outputs)};
  const row_source source = source_of_targets(loss, selection, rows.end);
  const bool listed = targets_are_listed(loss);
  const int step = !listed && aux_has_runs(&loss->targets) ? AUX_ROWS_ABREAST : 1;
  if (step > 1) start_fetching(&source, rows.begin);
  for (int first = rows.begin; first < rows.end; first += step) {
    const aux_span some = {first, aux_min(first + step, rows.end)};
    if (!listed) read_rows(&source, some, targets);
    for (int row = some.begin; row < some.end; row++) {
      const float *own = aux_row(scores, row), *next = aux_row(scores, aux_min(row + 1, rows.end - 1));
      const vec weight = vsplat(row_weight[row]);
      float *const to = aux_row(delta, row);
      const vec value = listed ? softmax_loss(false, true, loss, own,
                                              list_targets(loss, selection, row, rows.end, scratch), weight, to, next)
                               : line_loss(false, loss, own, aux_row(targets, row - first), weight, to, next);
      row_loss[row] += (double)row_weight[row] * value[0];
    }
  }
}
