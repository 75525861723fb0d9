/* Visits rows of weights one at a time. A row's gradient is summed and applied in registers, and the same loads of the
 * deltas give the row's share of the input gradient. */
enum { VISIT_STRIP = STRIP_VECTORS * LANES, VECTORS_AHEAD = 32 };

/* Which batch rows meet which inputs: those that lists name, or every row of a dense block. */
typedef struct {
  int count;
  const int32_t *visits; /* with lists, the `count` inputs to update */
  aux_lists by_input;
  aux_block dense;
  int rows;
  aux_block delta;    /* from the panel's first column */
  int strip_step;     /* from one strip of the deltas to the next */
  const float *start; /* with lists, the gradient so far, laid out like the weights; may be NULL */
  float *dots;        /* if not NULL, gets a vector for each meeting, whose lanes add up to its input gradient */
  const uint32_t *uses; /* if not NULL, a visit also takes the idle steps before its row's next use: see foreseen.h */
  const aux_update *run; /* the step of their first bit */
} visit_plan;

/* Without lists, `dots` has this many floats for each batch row: a vector for each of up to LANES inputs. */
enum { DOTS_STRIDE = LANES * LANES + AUX_PAD };

typedef enum { NO_DOTS, STORE_DOTS, ADD_DOTS } dots_use;

/* `held` has the weights as vectors. Those with no register to stay in would be copied to the stack, so go unused. */
INLINE void meet_row(const int VECTORS, const dots_use DOTS, float value, const float *delta, const float *weights,
                     const vec *held, vec *gradient, float *dots) {
  const int SPARE_REGISTERS = REGISTERS - VECTORS - 5;
  KEEP_IN_REGISTER(delta); /* one address register: indexed loads are slower */
  vec dot[2];
  if (DOTS == ADD_DOTS) dot[0] = vload(dots);
  UNROLL for (int v = 0; v < VECTORS; v++) {
    vec loaded = DOTS ? vin_register(vload(delta + v * LANES)) : vload(delta + v * LANES);
    gradient[v] = vfma(vsplat(value), loaded, gradient[v]);
    if (!DOTS) continue;
    const vec weight = v < SPARE_REGISTERS ? held[v] : vload(weights + v * LANES);
    dot[v % 2] = v == 1 || (v == 0 && DOTS == STORE_DOTS) ? weight * loaded : vfma(weight, loaded, dot[v % 2]);
  }
  if (DOTS) vstore(dots, VECTORS > 1 ? dot[0] + dot[1] : dot[0]);
}

/* Returns where the next input's dots go. */
INLINE float *meet_rows(const bool LISTED, const int VECTORS, const dots_use DOTS, const visit_plan *plan, ptrdiff_t i,
                        const float *weights, vec *gradient, float *dots) {
  vec held[STRIP_VECTORS];
  UNROLL for (int v = 0; DOTS && v < VECTORS; v++) held[v] = vload(weights + v * LANES);
  const float *delta = plan->delta.data;
  if (LISTED) {
    for (ptrdiff_t e = plan->by_input.begin[i], end = plan->by_input.end[i]; e < end; e++, dots += DOTS ? LANES : 0)
      meet_row(VECTORS, DOTS, plan->by_input.value[e], delta + plan->by_input.index[e] * plan->delta.stride, weights,
               held, gradient, dots);
    return dots;
  }
  const float *value = plan->dense.data + i;
  for (ptrdiff_t row = 0, at = 0; row < plan->rows; row++, at += DOTS ? DOTS_STRIDE : 0) {
    meet_row(VECTORS, DOTS, *value, delta, weights, held, gradient, dots + at);
    value += plan->dense.stride, delta += plan->delta.stride;
  }
  return dots + (DOTS ? LANES : 0);
}

INLINE row_strip strip_of_row(const aux_optimizer KIND, row_strip first, ptrdiff_t i, ptrdiff_t width) {
  float *weights = first.weights + i * width, *state = first.state + i * aux_state_slots(KIND) * width;
  float *second_state = state + width;
  KEEP_IN_REGISTER(weights); /* or the compiler works out, and spills, an address for each vector */
  KEEP_IN_REGISTER(state);
  if (aux_state_slots(KIND) > 1) KEEP_IN_REGISTER(second_state);
  return (row_strip){weights, state, second_state};
}

/* The prefetches go with the update's arithmetic, which leaves the load ports idle. Another core may have read
 * the weights going forward, so they are fetched for writing. */
INLINE void update_strip(const aux_optimizer KIND, const bool ZERO, const int VECTORS, const aux_update *update,
                         const vec *gradient, row_strip own, row_strip later) {
  if (KIND != AUX_STORE_GRADIENT) {
    prefetch_to_write(later.weights, VECTORS * LANES), prefetch_run(later.state, VECTORS * LANES);
    if (aux_state_slots(KIND) > 1) prefetch_run(later.second_state, VECTORS * LANES);
  }
  update_vectors(KIND, ZERO, VECTORS, update, gradient, own, 0, update->keep);
}

/* A whole panel and packed deltas are regular. What is then constant frees registers and shortens addresses. */
typedef enum { IRREGULAR, REGULAR_NO_DOTS, REGULAR_DOTS } visit_form;

INLINE void visit_strip(const bool LISTED, const aux_optimizer KIND, const int VECTORS, const visit_form FORM,
                        const aux_update *shared_update, const panel_view *panel, const visit_plan *shared_plan,
                        aux_span visits, int column) {
  const aux_update update = *shared_update;
  visit_plan plan = *shared_plan;
  plan.delta.data += column / VISIT_STRIP * plan.strip_step;
  KEEP_IN_REGISTER(plan.delta.data);
  const bool SEVERAL_STRIPS = AUX_PANEL / VISIT_STRIP > 1, adds = SEVERAL_STRIPS && column;
  const bool has_dots = FORM ? FORM == REGULAR_DOTS : plan.dots != NULL;
  const bool skips = LISTED && FORM != REGULAR_DOTS; /* a pass that goes back visits every input */
  const ptrdiff_t width = FORM ? AUX_PANEL : SEVERAL_STRIPS ? panel->width : VECTORS * LANES;
  const ptrdiff_t ahead = VECTORS_AHEAD / VECTORS;
  if (FORM) plan.delta.stride = VISIT_STRIP, plan.uses = NULL;
  const row_strip first = {.weights = panel->weights + column, .state = panel->state + column};
  float *const average = panel->average ? panel->average + column : NULL, *dots = plan.dots;
  for (ptrdiff_t visit = visits.begin, fetched = 0; visit < visits.end; visit++) {
    const ptrdiff_t i = skips ? plan.visits[visit] : visit;
    const row_strip own = strip_of_row(KIND, first, i, width);
    vec gradient[STRIP_VECTORS] = {0};
    if (LISTED && plan.start)
      UNROLL for (int v = 0; v < VECTORS; v++) gradient[v] = vload(plan.start + i * width + column + v * LANES);
    if (has_dots && adds) dots = meet_rows(LISTED, VECTORS, ADD_DOTS, &plan, i, own.weights, gradient, dots);
    else if (has_dots) dots = meet_rows(LISTED, VECTORS, STORE_DOTS, &plan, i, own.weights, gradient, dots);
    else meet_rows(LISTED, VECTORS, NO_DOTS, &plan, i, NULL, gradient, NULL);
    const ptrdiff_t soon = visit + ahead < plan.count ? visit + ahead : visit; /* the rest may be another thread's */
    const ptrdiff_t later = skips ? plan.visits[soon] : soon;
    update_strip(KIND, false, VECTORS, &update, gradient, own, strip_of_row(KIND, first, later, width));
    if (average) {
      prefetch_run(average + later * width, VECTORS * LANES);
      follow_weights(average + i * width, own.weights, VECTORS * LANES, update.mix);
    }
    if (!LISTED || KIND == AUX_STORE_GRADIENT || !plan.uses) continue;
    /* Idle steps need nothing from memory, so they fetch further ahead. */
    fetched = fetched > soon ? fetched : soon;
    const aux_update *const end = next_use(plan.run, shared_update + 1, plan.uses[i]);
    for (const aux_update *next = shared_update + 1; next < end; next++) {
      aux_update idle = update; /* the decays stay the same, and in registers */
      idle.rate = next->rate, idle.keep = next->keep, idle.epsilon = next->epsilon;
      fetched += fetched < visit + 2 * ahead && fetched + 1 < plan.count;
      const row_strip coming = strip_of_row(KIND, first, plan.visits[fetched], width);
      update_strip(KIND, true, VECTORS, &idle, (vec[STRIP_VECTORS]){0}, own, coming);
      if (average) follow_weights(average + i * width, own.weights, VECTORS * LANES, next->mix);
    }
  }
}

INLINE void visit_strips(const bool LISTED, const aux_optimizer KIND, const aux_update *update, const panel_view *panel,
                         const visit_plan *plan, aux_span visits) {
  const bool regular = LISTED && panel->width == AUX_PANEL && plan->delta.stride == VISIT_STRIP && !plan->uses;
  int column = 0;
  for (; panel->width - column >= VISIT_STRIP; column += VISIT_STRIP)
    if (!regular) visit_strip(LISTED, KIND, STRIP_VECTORS, IRREGULAR, update, panel, plan, visits, column);
    else if (plan->dots) visit_strip(LISTED, KIND, STRIP_VECTORS, REGULAR_DOTS, update, panel, plan, visits, column);
    else visit_strip(LISTED, KIND, STRIP_VECTORS, REGULAR_NO_DOTS, update, panel, plan, visits, column);
  UNROLL for (int vectors = 1; vectors < STRIP_VECTORS; vectors++)
    if (panel->width - column == vectors * LANES && vectors * LANES % AUX_PAD == 0)
      visit_strip(LISTED, KIND, vectors, IRREGULAR, update, panel, plan, visits, column);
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
