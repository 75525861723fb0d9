/* Which sweep takes a layer backward. They sum the input gradient in different orders, so the choice looks at the whole
 * layer, not at a range. */

typedef enum { SPARSE_SWEEP, SHORT_SWEEP, DENSE_SWEEP, THIN_SWEEP, SCATTERED_SWEEP } sweep_kind;

enum { COSTED_STRIP = 8 }; /* vectors of units */

typedef struct { float once, a_strip, a_vector; } width_cost;

/* A sweep starts on each strip. Each input then costs a visit, the listing of every row, and the rows that it meets. */
typedef struct { float start; width_cost visit; float listing; width_cost meeting; } sweep_costs;

/* In cycles, less what all pay for the update. Fitted with AVX2 to the differences between the sweeps' times on 6,000
 * random layers of up to 3,000 inputs and units, and up to 600 rows. */
static const sweep_costs costs_of_updating[] = {
    [SPARSE_SWEEP] = {.start = 300, .visit = {17, 7.3f, 1.5f}, .listing = 1, .meeting = {0.2f, 2.4f, 0.27f}},
    [SHORT_SWEEP] = {.start = 170, .visit = {0, 4.3f, 0.85f}, .meeting = {0, 1.95f, 0.21f}},
    [DENSE_SWEEP] = {.start = 190, .visit = {1.8f, 2.4f, 3.6f}, .meeting = {0, 0.2f, 0.36f}}};
static const sweep_costs costs_of_passing_back[] = {
    [SPARSE_SWEEP] = {.start = 370, .visit = {25, 9.4f, 1.8f}, .listing = 1.4f, .meeting = {2.3f, 5.3f, 0.44f}},
    [SHORT_SWEEP] = {.start = 220, .visit = {0, 7.4f, 1.5f}, .meeting = {0, 3.24f, 0.6f}},
    [DENSE_SWEEP] = {.start = 360, .visit = {0.4f, 3.8f, 6.3f}, .meeting = {0, 0.84f, 0.69f}}};

INLINE float cost_across(width_cost cost, int strips, int vectors) {
  return cost.once + cost.a_strip * (float)strips + cost.a_vector * (float)vectors;
}

INLINE float cost_of_sweep(const aux_backward *pass, sweep_kind sweep, float rows_met) {
  const sweep_costs *costs = (pass->input_delta.data ? costs_of_passing_back : costs_of_updating) + sweep;
  const int vectors = (pass->units + LANES - 1) / LANES, strips = (vectors + COSTED_STRIP - 1) / COSTED_STRIP;
  const float an_input = cost_across(costs->visit, strips, vectors) + costs->listing * (float)pass->rows +
                         cost_across(costs->meeting, strips, vectors) * rows_met;
  return costs->start * (float)strips + an_input * (float)pass->inputs;
}

/* Scattering reads the entries again for each panel, and updates every row. */
INLINE bool repays_scattering(const aux_backward *pass) {
  return pass->tiles == AUX_TILES_AUTO && pass->units <= AUX_PANEL && !pass->missed && !pass->foreseen.uses;
}

static sweep_kind choose_sweep(const aux_backward *pass) {
  if (!pass->input.dense.data) return repays_scattering(pass) ? SCATTERED_SWEEP : SPARSE_SWEEP;
  if (!pass->missed && (pass->variance_ratio || pass->units <= AUX_THIN_UNITS)) return THIN_SWEEP;
  if (pass->tiles != AUX_TILES_AUTO) return pass->tiles == AUX_TILES_SPARSE ? SPARSE_SWEEP : DENSE_SWEEP;
  const float rows = (float)pass->rows, nonzeros = pass->density * rows;
  if (pass->missed && nonzeros < 0.5f) return SPARSE_SWEEP; /* most updates can be postponed */
  const float sparse = cost_of_sweep(pass, SPARSE_SWEEP, nonzeros), dense = cost_of_sweep(pass, DENSE_SWEEP, rows);
  const bool stores = pass->update->kind == AUX_STORE_GRADIENT;
  const float unlisted = stores ? INFINITY : cost_of_sweep(pass, SHORT_SWEEP, rows);
  return sparse < dense && sparse < unlisted ? SPARSE_SWEEP : unlisted < dense ? SHORT_SWEEP : DENSE_SWEEP;
}
