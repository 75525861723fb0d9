/* The update of one row of a panel, shared by the sparse tile, the dense tile and the bias. */

INLINE vec moved_toward(vec mean, vec x, float share) { return vfma(vsplat(share), x - mean, mean); }

/* With no decay, the difference could lose a small x beside a large past, so the past is left out. */
INLINE vec mean_square(const bool ZERO, vec before, vec x, float decay) {
  before = vkeep(vsplat(decay) > 0, before);
  return vfma(vsplat(1 - decay), ZERO ? -before : vfma(x, x, -before), before);
}

INLINE void follow_weights(float *average, const float *weights, size_t count, float mix) {
  for (size_t j = 0; j < count; j += LANES)
    vstore(average + j, moved_toward(vload(average + j), vload(weights + j), mix));
}

INLINE void take_step(float *weights, vec step, float rate, float keep) {
  vstore(weights, vfma(vsplat(-rate), step, keep * vload(weights)));
}

/* Where some weights of one row lie, and their slots of state. */
typedef struct { float *weights, *state, *second_state; } row_strip;

/* The vector at `j`, by any rule but ADADELTA's. ZERO says that g is zero. */
INLINE void update_vector(const aux_optimizer kind, const bool ZERO, const aux_update *update, vec g, row_strip row,
                          int j, float keep) {
  float *const state = row.state + j, *const second_state = row.second_state + j;
  const float beta1 = update->beta1;
  if (kind == AUX_STORE_GRADIENT) {
    vstore(state, update->adds ? vload(state) + g : g);
  } else if (kind == AUX_SGD) {
    const vec velocity = vfma(vsplat(beta1), vload(state), g);
    vstore(state, velocity);
    take_step(row.weights + j, update->nesterov ? vfma(vsplat(beta1), velocity, g) : velocity, update->rate, keep);
  } else {
    const vec mean = moved_toward(vload(state), g, 1 - beta1);
    const vec square = mean_square(ZERO, vload(second_state), g, update->beta2);
    vstore(state, mean), vstore(second_state, square); /* the denominator comes doubled, so the rate is too */
    take_step(row.weights + j, mean / vtwice_sqrt_plus(square, vsplat(2 * update->epsilon)), 2 * update->rate, keep);
  }
}

/* The step is g sqrt(above / below). That is a chain so long that the CPU would overlap only two or three vectors, so
 * each third of it is done for all before the next. vin_register keeps the compiler to this order. */
INLINE void adadelta_vectors(const bool ZERO, const int COUNT, const aux_update *update, const vec *g, row_strip row,
                             int first, float keep) {
  const float decay = update->beta1, epsilon = update->epsilon;
  vec step[STRIP_VECTORS] = {0}, product[STRIP_VECTORS];
  UNROLL for (int v = 0, j = first; v < COUNT; v++, j += LANES) {
    const vec square = mean_square(ZERO, vload(row.state + j), g[v], decay);
    const vec above = vload(row.second_state + j) + epsilon, below = square + epsilon;
    vstore(row.state + j, square);
    if (!ZERO) step[v] = vin_register(g[v] * above), product[v] = vin_register(above * below);
  }
  UNROLL for (int v = 0; v < COUNT; v++)
    if (!ZERO) step[v] = vin_register(step[v] * vreciprocal_sqrt(product[v]));
  UNROLL for (int v = 0, j = first; v < COUNT; v++, j += LANES) {
    vstore(row.second_state + j, mean_square(ZERO, vload(row.second_state + j), step[v], decay));
    take_step(row.weights + j, step[v], update->rate, keep);
  }
}

/* COUNT vectors from `first` on, at most STRIP_VECTORS. */
INLINE void update_vectors(const aux_optimizer kind, const bool ZERO, const int COUNT, const aux_update *update,
                           const vec *g, row_strip row, int first, float keep) {
  if (kind == AUX_ADADELTA) adadelta_vectors(ZERO, COUNT, update, g, row, first, keep);
  else
    UNROLL for (int v = 0; v < COUNT; v++) update_vector(kind, ZERO, update, g[v], row, first + v * LANES, keep);
}

/* As many runs of COUNT vectors as there are from `j` on. Returns where they end. */
INLINE int update_runs(const aux_optimizer kind, const int COUNT, const aux_update *update, const float *gradient,
                       row_strip row, int j, int width, float keep) {
  for (; width - j >= COUNT * LANES; j += COUNT * LANES) {
    vec g[STRIP_VECTORS];
    UNROLL for (int v = 0; v < COUNT; v++) g[v] = gradient ? vload(gradient + j + v * LANES) : vsplat(0);
    if (gradient) update_vectors(kind, false, COUNT, update, g, row, j, keep);
    else update_vectors(kind, true, COUNT, update, g, row, j, keep);
  }
  return j;
}

/* A gradient of NULL is zero. */
INLINE void update_row_with(const aux_optimizer kind, const aux_update *shared, const float *gradient, row_strip row,
                            int width, float keep) {
  const aux_update update = *shared; /* or each store would make the compiler read the constants again */
  int done = 0;
  if (kind == AUX_ADADELTA) done = update_runs(kind, STRIP_VECTORS, &update, gradient, row, 0, width, keep);
  update_runs(kind, 1, &update, gradient, row, done, width, keep);
}

/* One panel of the layer that a backward pass is updating. */
typedef struct {
  int first, width, state_width;
  int used; /* of the width; the rest is padding, which stays zero */
  float *weights, *state, *average;
  int32_t *missed;
} panel_view;

INLINE panel_view view_panel(const aux_backward *pass, int first) {
  int width = aux_panel_width(pass->units, first), slots = aux_state_slots(pass->update->kind);
  size_t offset = aux_panel_offset(pass->inputs, first);
  return (panel_view){first, width, slots * width, pass->by_unit ? width : used_width(pass->units, first),
                      pass->weights + offset, pass->state + (size_t)slots * offset,
                      pass->average ? pass->average + offset : NULL,
                      pass->missed ? pass->missed + aux_panel_offset(pass->inputs, first / AUX_PANEL) : NULL};
}

INLINE float *weight_row(const panel_view *panel, int input) {
  return panel->weights + (ptrdiff_t)input * panel->width;
}
INLINE float *average_row(const panel_view *panel, int input) {
  return panel->average + (ptrdiff_t)input * panel->width;
}
INLINE float *state_row(const panel_view *panel, int input) {
  return panel->state + (ptrdiff_t)input * panel->state_width;
}

/* The panel's rows from `input` on. */
INLINE panel_view panel_from(panel_view panel, int input) {
  panel.weights = weight_row(&panel, input), panel.state = state_row(&panel, input);
  if (panel.average) panel.average = average_row(&panel, input);
  if (panel.missed) panel.missed += input;
  return panel;
}

INLINE row_strip whole_row(const panel_view *panel, int input) {
  return (row_strip){weight_row(panel, input), state_row(panel, input), state_row(panel, input) + panel->width};
}

INLINE void update_row(const aux_update *update, const panel_view *panel, int input, const float *gradient,
                       float keep) {
  const row_strip row = whole_row(panel, input);
  switch (update->kind) {
  case AUX_STORE_GRADIENT: update_row_with(AUX_STORE_GRADIENT, update, gradient, row, panel->used, 1); break;
  case AUX_SGD: update_row_with(AUX_SGD, update, gradient, row, panel->used, keep); break;
  case AUX_ADAM: update_row_with(AUX_ADAM, update, gradient, row, panel->used, keep); break;
  case AUX_ADADELTA: update_row_with(AUX_ADADELTA, update, gradient, row, panel->used, keep);
  }
  if (panel->average) follow_weights(average_row(panel, input), row.weights, (size_t)panel->used, update->mix);
}

INLINE void update_columns(const aux_optimizer KIND, const int VECTORS, const aux_update *update,
                           const panel_view *panel, aux_span inputs, aux_block gradient, int column) {
  for (int input = inputs.begin; input < inputs.end; input++) {
    vec g[STRIP_VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) g[v] = vload(aux_row(gradient, input - inputs.begin) + column + v * LANES);
    update_vectors(KIND, false, VECTORS, update, g, whole_row(panel, input), column, update->keep);
  }
}

/* The rule and the width are chosen once for all rows: in a narrow row, choosing would cost as much as updating. */
static void update_rows(const aux_update *shared, const panel_view *shared_panel, aux_span inputs, aux_block gradient) {
  const aux_update update = *shared; /* so that its constants are broadcast once */
  const panel_view panel = *shared_panel;
  for (int column = 0; column < panel.used; column += STRIP_VECTORS * LANES)
    UNROLL for (aux_optimizer kind = 0; (int)kind < AUX_OPTIMIZERS; kind++)
      UNROLL for (int vectors = 1; vectors <= STRIP_VECTORS; vectors++)
        if (kind == update.kind && vectors == aux_min(STRIP_VECTORS, (panel.used - column) / LANES))
          update_columns(kind, vectors, &update, &panel, inputs, gradient, column);
  if (panel.average)
    follow_weights(average_row(&panel, inputs.begin), weight_row(&panel, inputs.begin),
                   (size_t)((inputs.end - inputs.begin) * panel.width), update.mix);
}

/* Steps in which a row has no gradient. */
static void take_idle_steps(const aux_update *step, const aux_update *end, const panel_view *shared, int input) {
  const panel_view panel = *shared;
  for (; step < end; step++) update_row(step, &panel, input, NULL, step->keep);
}

enum { IDLE_ROWS_AHEAD = 8 };

INLINE void prefetch_row(const panel_view *panel, int input) {
  prefetch_run(weight_row(panel, input), panel->width);
  prefetch_run(state_row(panel, input), panel->state_width);
  if (panel->average) prefetch_run(average_row(panel, input), panel->width);
}

INLINE int bias_row(const aux_backward *pass) { return aux_bias_row(pass->inputs, pass->units, pass->by_unit); }

INLINE void sum_rows(const int VECTORS, aux_block block, int rows, int column, float *sums) {
  vec sum[8] = {0};
  for (int row = 0; row < rows; row++)
    UNROLL for (int v = 0; v < VECTORS; v++) sum[v] += vload(aux_row(block, row) + column + v * LANES);
  UNROLL for (int v = 0; v < VECTORS; v++) vstore(sums + v * LANES, sum[v]);
}

/* The sums of `width` columns, from `first` on. A product leaves the last of them in the nearest cache. */
INLINE void sum_columns(aux_block block, int rows, int first, int width, float *sums) {
  int j = width;
  UNROLL for (int run = AUX_PAD; run < 8 * LANES; run *= 2)
    if (j & run) j -= run, sum_rows(run / LANES, block, rows, first + j, sums + j);
  while (j) j -= 8 * LANES, sum_rows(8, block, rows, first + j, sums + j);
}

/* The sweep with a layer's last inputs updates the biases too, while the deltas are in cache. They are not decayed. */
static void update_biases(const aux_backward *pass, aux_span inputs, int first) {
  if (inputs.end < pass->inputs) return;
  panel_view panel = view_panel(pass, first);
  float gradient[AUX_PANEL];
  sum_columns(pass->delta, pass->rows, first, panel.width, gradient);
  update_row(pass->update, &panel, bias_row(pass), gradient, 1);
}

/* Adds up `count` stored gradients in order, and updates some rows of some panels, the biases' among them. */
static void apply_gradients(const aux_backward *pass, aux_span rows, aux_span units, aux_block gradients, int count) {
  const aux_update *update = pass->update;
  enum { ROWS_AHEAD = 6 };
  const int biases = bias_row(pass);
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = view_panel(pass, first);
    for (int row = rows.begin; row < rows.end; row++) {
      float sum[AUX_PANEL];
      int at = (int)(weight_row(&panel, row) - pass->weights);
      if (row + ROWS_AHEAD < rows.end) { /* other cores hold these lines */
        prefetch_to_write(weight_row(&panel, row + ROWS_AHEAD), panel.width);
        prefetch_run(state_row(&panel, row + ROWS_AHEAD), panel.state_width);
        for (int part = 0; part < count; part++)
          prefetch_run(aux_row(gradients, part) + at + ROWS_AHEAD * panel.width, panel.width);
      }
      sum_columns(gradients, count, at, panel.width, sum);
      for (int part = 0; part < count; part++) aux_take_lines(aux_row(gradients, part) + at, panel.width);
      update_row(update, &panel, row, sum, row < biases ? update->keep : 1);
    }
  }
}

