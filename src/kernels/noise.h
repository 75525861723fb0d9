/* Auxiliary neurons, applied in place to a block of rows and units. Unit ranges start at a multiple of RANDOM_GROUP. */

typedef struct {
  const aux_noise *noise;
  const aux_draw *draw;
  int position, place;
} noise_site;

INLINE float noise_level(noise_site site) {
  return site.draw->levels ? site.draw->levels[site.position * AUX_MAX_STACK + site.place] : 1;
}

/* In training, a counter's words serve the dropout of two rows: see word_for_row. */
INLINE bool rows_pair_up(noise_site site) { return site.noise->kind == AUX_DROPOUT && !site.draw->sampling; }

/* Returns whether the first of the rows is the second of a pair. */
INLINE bool draw_for_rows(noise_site site, counter_run run, uvec words[][4]) {
  const uint32_t first = site.draw->first_row + (uint32_t)run.row;
  const bool pairs = rows_pair_up(site), odd = pairs && first % 2;
  if (pairs) run.row = 0, run.count = run.listed ? run.count : (odd + run.count + 1) / 2;
  draw_words(site.draw, site.position, site.place, pairs ? first / 2 : site.draw->first_row, &run, words);
  return odd;
}

INLINE void drop_vector(float *at, uvec bits, ivec threshold, vec gain) {
  vstore(at, vkeep(~bernoulli(bits, threshold), vload(at) * gain));
}

INLINE void drop_cells(bool paired, bool odd, int w, const uvec words[][4], int rows, ivec threshold, vec gain,
                       aux_block cells, int unit) {
  float *at = cells.data + unit;
  if (odd) drop_vector(at, word_for_row((*words++)[w], true), threshold, gain), at += cells.stride, rows--;
  _Pragma("GCC unroll 2") for (; paired && rows >= 2; rows -= 2, words++)
    UNROLL for (int half = 0; half < 2; half++, at += cells.stride)
      drop_vector(at, word_for_row((*words)[w], half), threshold, gain);
  _Pragma("GCC unroll 4") for (; rows > 0; rows--, words++, at += cells.stride)
    drop_vector(at, (*words)[w], threshold, gain);
}

/* Applies word w of each row's counters to the vector of units that it serves. */
INLINE void apply_words(noise_site site, int w, const uvec words[][4], bool odd, int rows, aux_block values,
                        aux_block slope, int unit) {
  const aux_noise_kind kind = site.noise->kind;
  const vec u = vload(site.noise->weight + unit) * (kind == AUX_DROPOUT ? 1 : noise_level(site));
  const ivec threshold = kind <= AUX_KICK ? threshold_of(vload(site.noise->rate + unit)) : (ivec){0};
  if (kind == AUX_DROPOUT) {
    drop_cells(rows_pair_up(site), odd, w, words, rows, threshold, u, values, unit);
    if (slope.data) drop_cells(rows_pair_up(site), odd, w, words, rows, threshold, u, slope, unit);
    return;
  }
  for (int row = 0; row < rows; row++) {
    const vec r = kind == AUX_GAUSSIAN  ? (vec)words[row][w]
                  : kind == AUX_UNIFORM ? symmetric_uniform(words[row][w])
                                        : vkeep(bernoulli(words[row][w], threshold), vsplat(1));
    vstore(aux_row(values, row) + unit, vfma(r, u, vload(aux_row(values, row) + unit)));
  }
}

static void sample_noise(noise_site site, aux_block values, aux_block slope, aux_span rows, aux_span units) {
  uvec words[DRAWN_ROWS][4];
  for (int row = rows.begin; row < rows.end; row += DRAWN_ROWS)
    for (int group = units.begin; group < units.end; group += RANDOM_GROUP)
      for (int first = group; first < aux_min(group + RANDOM_WORD_STEP, units.end); first += LANES) {
        const int count = aux_min(DRAWN_ROWS, rows.end - row);
        const int used = aux_min(4, (units.end - first + RANDOM_WORD_STEP - 1) / RANDOM_WORD_STEP);
        const ivec drawn = first + vlanes();
        const bool odd = draw_for_rows(site, (counter_run){row, count, &drawn, false}, words);
        if (site.noise->kind == AUX_GAUSSIAN) make_gaussian(words, count, used);
        for (int w = 0; w < used; w++)
          apply_words(site, w, words, odd, count, aux_rows_from(values, row), aux_rows_from(slope, row),
                      first + w * RANDOM_WORD_STEP);
      }
}

static void scale_units(aux_block block, const float *gain, aux_span rows, aux_span units) {
  for (int row = rows.begin; row < rows.end; row++)
    for (int unit = units.begin; unit < units.end; unit += LANES)
      vstore(aux_row(block, row) + unit, vload(aux_row(block, row) + unit) * vload(gain + unit));
}

/* Samples the noise, or applies dropout's mean. The mean of a kick depends on the activation, so it is left out. */
static void apply_noise(noise_site site, aux_block values, aux_block slope, aux_span rows, aux_span units) {
  const aux_noise *noise = site.noise;
  if (noise->kind == AUX_DROPOUT && (!site.draw->random || site.draw->mean_dropout_at == site.position)) {
    if (noise->mean_gain) scale_units(values, noise->mean_gain, rows, units);
    if (noise->mean_gain && slope.data) scale_units(slope, noise->mean_gain, rows, units);
  } else if (site.draw->random) {
    sample_noise(site, values, slope, rows, units);
  }
}

/* With the mask that the dense row would get. In one loop, the chains would be too long for the CPU to overlap. */
static void remove_dropped(noise_site site, aux_lists lists, int row) {
  int kept = lists.begin[row];
  for (int first = kept, end = lists.end[row]; first < end; first += DRAWN_ROWS * LANES) {
    const int count = aux_min(DRAWN_ROWS, (end - first + LANES - 1) / LANES);
    ivec units[DRAWN_ROWS], thresholds[DRAWN_ROWS];
    uvec words[DRAWN_ROWS][4];
    for (int v = 0, e = first; v < count; v++, e += LANES) units[v] = vload_int(lists.index + e) & (vlanes() < end - e);
    const bool odd = draw_for_rows(site, (counter_run){row, count, units, true}, words);
    for (int v = 0; v < count; v++) {
      vec rate = {0};
      UNROLL for (int i = 0; i < LANES; i++) rate[i] = site.noise->rate[units[v][i]];
      thresholds[v] = threshold_of(rate);
    }
    for (int v = 0, e = first; v < count; v++, e += LANES) {
      uvec bits = {0};
      UNROLL for (int w = 0; w < 4; w++) bits |= words[v][w] & (uvec)((units[v] >> 4 & 3) == w);
      const ivec stays = (vlanes() < end - e) & ~bernoulli(word_for_row(bits, odd), thresholds[v]);
      kept += vcompress(vkeep(stays, vload(lists.value + e)), units[v], lists.value + kept, lists.index + kept);
    }
  }
  lists.end[row] = kept;
}

/* A stack's dropouts on one list of non-zeros. */
static void drop_listed(const aux_noise_stack *stack, const aux_draw *draw, int position, aux_lists lists, int row) {
  for (int place = 0; place < stack->count; place++) {
    const aux_noise *noise = &stack->noises[place];
    if (noise->kind != AUX_DROPOUT) continue;
    const float *gain = draw->random ? noise->weight : noise->mean_gain;
    if (draw->random) remove_dropped((noise_site){noise, draw, position, place}, lists, row);
    for (int e = lists.begin[row], end = lists.end[row]; gain && e < end; e++) lists.value[e] *= gain[lists.index[e]];
  }
}

static void add_mean_kick(noise_site site, aux_block values, aux_span rows, int units) {
  for (int row = rows.begin; row < rows.end; row++)
    for (int unit = 0; unit < units; unit++)
      aux_row(values, row)[unit] += site.noise->rate[unit] * site.noise->weight[unit] * noise_level(site);
}

/* The input is an identity layer whose noises apply in the order given. */
static void corrupt_input(const aux_noise_stack *stack, int units, const aux_draw *draw, aux_span rows,
                          const aux_batch *batch) {
  if (!batch->dense.data) {
    for (int row = rows.begin; stack->count && row < rows.end; row++) drop_listed(stack, draw, 0, batch->lists, row);
    return;
  }
  for (int place = 0; place < stack->count; place++) {
    const noise_site site = {&stack->noises[place], draw, 0, place};
    if (site.noise->kind == AUX_KICK && !draw->random) add_mean_kick(site, batch->dense, rows, units);
    else apply_noise(site, batch->dense, (aux_block){0}, rows, (aux_span){0, units});
  }
}
