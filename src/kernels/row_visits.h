/* Visits rows of weights one at a time. A row's gradient is summed and applied in registers, and the same loads of the
 * deltas give the row's share of the input gradient. */
enum { VISIT_VECTORS = 8 }; /* enough sums in flight for two multipliers with a latency of four */
enum { VECTORS_AHEAD = 64 };

/* Which batch rows meet which inputs: those that lists name, or every row of a dense block. */
typedef struct {
  int count;
  const int32_t *visits; /* with lists, the `count` inputs to update */
  aux_lists by_input;
  aux_block dense;
  int rows;
  aux_block delta;
  const float *start; /* with lists, the gradient so far, laid out like the weights; may be NULL */
  float *dots;        /* if not NULL, gets a vector for each meeting, whose lanes add up to its input gradient */
} visit_plan;

/* Without lists, `dots` has this many floats for each batch row: a vector for each of up to LANES inputs. */
enum { DOTS_STRIDE = LANES * LANES + AUX_PAD };

INLINE void prefetch_strip(const aux_optimizer KIND, const int VECTORS, const float *weights, const float *state,
                           ptrdiff_t width) {
  UNROLL for (int j = 0; j < VECTORS * LANES; j += AUX_PAD) {
    prefetch_to_l2((uintptr_t)(weights + j));
    UNROLL for (int slot = 0; slot < aux_state_slots(KIND); slot++)
      prefetch_to_l2((uintptr_t)(state + slot * width + j));
  }
}

INLINE void meet_row(const int VECTORS, const bool DOTS, float value, const float *delta, const vec *weights,
                     vec *gradient, float *dots, bool adds) {
  KEEP_IN_REGISTER(delta); /* one address register: indexed loads are slower */
  vec dot[2];
  UNROLL for (int v = 0; v < VECTORS; v++) {
    vec loaded = DOTS ? vin_register(vload(delta + v * LANES)) : vload(delta + v * LANES);
    gradient[v] = vfma(vsplat(value), loaded, gradient[v]);
    if (DOTS) dot[v % 2] = v < 2 ? weights[v] * loaded : vfma(weights[v], loaded, dot[v % 2]);
  }
  if (!DOTS) return;
  if (VECTORS > 1) dot[0] += dot[1];
  vstore(dots, VISIT_VECTORS * LANES < AUX_PANEL && adds ? vload(dots) + dot[0] : dot[0]);
}

/* Returns where the next input's dots go. */
INLINE float *meet_rows(const bool LISTED, const int VECTORS, const bool DOTS, const visit_plan *plan, ptrdiff_t i,
                        int column, const float *weights, vec *gradient, float *dots) {
  vec held[VISIT_VECTORS];
  UNROLL for (int v = 0; DOTS && v < VECTORS; v++) held[v] = vload(weights + v * LANES);
  const float *delta = plan->delta.data + column;
  if (LISTED) {
    for (ptrdiff_t e = plan->by_input.begin[i], end = plan->by_input.end[i]; e < end; e++, dots += DOTS * LANES)
      meet_row(VECTORS, DOTS, plan->by_input.value[e], delta + plan->by_input.index[e] * plan->delta.stride, held,
               gradient, dots, column);
    return dots;
  }
  const float *value = plan->dense.data + i;
  for (ptrdiff_t row = 0, at = 0; row < plan->rows; row++, at += DOTS * DOTS_STRIDE) {
    meet_row(VECTORS, DOTS, *value, delta, held, gradient, dots + at, column);
    value += plan->dense.stride, delta += plan->delta.stride;
  }
  return dots + DOTS * LANES;
}

INLINE void visit_strip(const bool LISTED, const aux_optimizer KIND, const int VECTORS, const aux_update *shared_update,
                        const panel_view *panel, const visit_plan *shared_plan, aux_span visits, int column) {
  const aux_update update = *shared_update;
  const visit_plan plan = *shared_plan;
  const ptrdiff_t width = VISIT_VECTORS * LANES < AUX_PANEL ? panel->width : VECTORS * LANES;
  const ptrdiff_t state_width = aux_state_slots(KIND) * width, ahead = VECTORS_AHEAD / VECTORS;
  const ptrdiff_t prefetch_until = KIND != AUX_STORE_GRADIENT ? plan.count - ahead : 0;
  float *const weights = panel->weights + column, *const state = panel->state + column;
  float *const average = panel->average ? panel->average + column : NULL, *dots = plan.dots;
  for (ptrdiff_t visit = visits.begin; visit < visits.end; visit++) {
    if (visit < prefetch_until) {
      const ptrdiff_t later = LISTED ? plan.visits[visit + ahead] : visit + ahead;
      prefetch_strip(KIND, VECTORS, weights + later * width, state + later * state_width, width);
      if (average) prefetch_run(average + later * width, VECTORS * LANES);
    }
    const ptrdiff_t i = LISTED ? plan.visits[visit] : visit;
    vec gradient[VISIT_VECTORS] = {0};
    if (LISTED && plan.start)
      UNROLL for (int v = 0; v < VECTORS; v++) gradient[v] = vload(plan.start + i * width + column + v * LANES);
    if (dots) dots = meet_rows(LISTED, VECTORS, true, &plan, i, column, weights + i * width, gradient, dots);
    else meet_rows(LISTED, VECTORS, false, &plan, i, column, NULL, gradient, NULL);
    UNROLL for (int v = 0; v < VECTORS; v++)
      update_vector(KIND, false, &update, gradient[v], weights + i * width + v * LANES,
                    state + i * state_width + v * LANES, width, update.keep);
    if (average) follow_weights(average + i * width, weights + i * width, VECTORS * LANES, update.mix);
  }
}

INLINE void visit_strips(const bool LISTED, const aux_optimizer KIND, const aux_update *update, const panel_view *panel,
                         const visit_plan *plan, aux_span visits) {
  int column = 0;
  for (; panel->width - column >= VISIT_VECTORS * LANES; column += VISIT_VECTORS * LANES)
    visit_strip(LISTED, KIND, VISIT_VECTORS, update, panel, plan, visits, column);
  UNROLL for (int vectors = 1; vectors < VISIT_VECTORS; vectors++)
    if (panel->width - column == vectors * LANES && vectors * LANES % AUX_PAD == 0)
      visit_strip(LISTED, KIND, vectors, update, panel, plan, visits, column);
}

INLINE void visit_rows(const bool LISTED, const aux_update *update, const panel_view *panel, const visit_plan *plan,
                       aux_span visits) {
  if (update->kind == AUX_SGD) visit_strips(LISTED, AUX_SGD, update, panel, plan, visits);
  else if (update->kind == AUX_ADAM) visit_strips(LISTED, AUX_ADAM, update, panel, plan, visits);
  else if (update->kind == AUX_ADADELTA) visit_strips(LISTED, AUX_ADADELTA, update, panel, plan, visits);
  else if (LISTED) visit_strips(LISTED, AUX_STORE_GRADIENT, update, panel, plan, visits);
}

static __attribute__((noinline)) void visit_listed(const aux_update *update, const panel_view *panel,
                                                   const visit_plan *plan, aux_span visits) {
  visit_rows(true, update, panel, plan, visits);
}

/* Not for stored gradients. */
static __attribute__((noinline)) void visit_unlisted(const aux_update *update, const panel_view *panel,
                                                     const visit_plan *plan, aux_span visits) {
  visit_rows(false, update, panel, plan, visits);
}
