/* Auxiliary neurons, applied in place to a block of rows and units. Unit ranges start at a multiple of RANDOM_GROUP. */

typedef struct {
  const aux_noise *noise;
  const aux_draw *draw;
  int position, place;
} noise_site;

INLINE float noise_level(noise_site site) {
  return site.draw->levels ? site.draw->levels[site.position * AUX_MAX_STACK + site.place] : 1;
}

/* The settings of the four vectors of units that a vector of counters serves. */
typedef struct { vec weight[4], threshold[4]; } noise_strip;

INLINE noise_strip load_noise_strip(const aux_noise_kind kind, const aux_noise *noise, float level, int first,
                                    int end) {
  noise_strip strip;
  UNROLL for (int w = 0; w < 4; w++) {
    int unit = first + w * RANDOM_WORD_STEP < end ? first + w * RANDOM_WORD_STEP : first;
    strip.weight[w] = vload(noise->weight + unit) * (kind == AUX_DROPOUT ? 1 : level);
    strip.threshold[w] = threshold_of(kind <= AUX_KICK ? vload(noise->rate + unit) : vsplat(0));
  }
  return strip;
}

INLINE void apply_words(const aux_noise_kind kind, const noise_strip *strip, const uvec word[4], float *values,
                        float *slope, int first, int end) {
  vec normal[4] = {0};
  if (kind == AUX_GAUSSIAN) {
    gaussian_pair(word[0], word[1], &normal[0], &normal[1]);
    if (first + 2 * RANDOM_WORD_STEP < end) gaussian_pair(word[2], word[3], &normal[2], &normal[3]);
  }
  UNROLL for (int w = 0; w < 4; w++) {
    int unit = first + w * RANDOM_WORD_STEP;
    if (unit >= end) break;
    vec u = strip->weight[w];
    if (kind == AUX_DROPOUT) {
      ivec kept = ~bernoulli(word[w], strip->threshold[w]);
      vstore(values + unit, vkeep(kept, vload(values + unit) * u));
      if (slope) vstore(slope + unit, vkeep(kept, vload(slope + unit) * u));
    } else {
      vec r = kind == AUX_GAUSSIAN  ? normal[w]
              : kind == AUX_UNIFORM ? symmetric_uniform(word[w])
                                    : vkeep(bernoulli(word[w], strip->threshold[w]), vsplat(1));
      vstore(values + unit, vfma(r, u, vload(values + unit)));
    }
  }
}

INLINE void sample_noise_of_kind(const aux_noise_kind kind, noise_site site, aux_block values, aux_block slope,
                                 aux_span rows, aux_span units) {
  enum { ROWS = REGISTERS / 8 }; /* Philox's rounds are one long chain, so several rows go side by side */
  const aux_draw draw = *site.draw;
  const aux_noise noise = *site.noise;
  const float level = noise_level(site);
  for (int group = units.begin; group < units.end; group += RANDOM_GROUP)
    for (int first = group; first < aux_min(group + RANDOM_WORD_STEP, units.end); first += LANES) {
      const noise_strip strip = load_noise_strip(kind, &noise, level, first, units.end);
      for (int row = rows.begin; row < rows.end; row += ROWS) {
        uvec word[ROWS][4];
        random_words(ROWS, &draw, site.position, site.place, row, first + vlanes(), word);
        UNROLL for (int r = 0; r < ROWS; r++)
          if (row + r < rows.end)
            apply_words(kind, &strip, word[r], aux_row(values, row + r), slope.data ? aux_row(slope, row + r) : NULL,
                        first, units.end);
      }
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
    switch (noise->kind) {
    case AUX_DROPOUT: sample_noise_of_kind(AUX_DROPOUT, site, values, slope, rows, units); break;
    case AUX_KICK: sample_noise_of_kind(AUX_KICK, site, values, slope, rows, units); break;
    case AUX_GAUSSIAN: sample_noise_of_kind(AUX_GAUSSIAN, site, values, slope, rows, units); break;
    case AUX_UNIFORM: sample_noise_of_kind(AUX_UNIFORM, site, values, slope, rows, units); break;
    }
  }
}

/* Dropout on one list of non-zeros, with the mask that the dense row would get. Dropped entries leave the list. */
static void drop_listed(noise_site site, const aux_lists *lists, int row) {
  const aux_noise *noise = site.noise;
  int begin = lists->begin[row], end = lists->end[row], kept = begin;
  if (!site.draw->random) {
    for (int e = begin; noise->mean_gain && e < end; e++) lists->value[e] *= noise->mean_gain[lists->index[e]];
    return;
  }
  for (int e = begin; e < end; e += LANES) {
    ivec present = vlanes() < end - e, unit = vload_int(lists->index + e) & present;
    uvec word[4], bits = {0};
    vec rate = {0}, gain = {0};
    random_words(1, site.draw, site.position, site.place, row, unit, &word);
    UNROLL for (int w = 0; w < 4; w++) bits |= word[w] & (uvec)((unit >> 4 & 3) == w);
    UNROLL for (int i = 0; i < LANES; i++) rate[i] = noise->rate[unit[i]], gain[i] = noise->weight[unit[i]];
    vec value = vkeep(present & ~bernoulli(bits, threshold_of(rate)), vload(lists->value + e) * gain);
    kept += vcompress(value, unit, lists->value + kept, lists->index + kept);
  }
  lists->end[row] = kept;
}

static void add_mean_kick(noise_site site, aux_block values, aux_span rows, int units) {
  for (int row = rows.begin; row < rows.end; row++)
    for (int unit = 0; unit < units; unit++)
      aux_row(values, row)[unit] += site.noise->rate[unit] * site.noise->weight[unit] * noise_level(site);
}

/* The input is an identity layer whose noises apply in the order given. */
static void corrupt_input(const aux_noise_stack *stack, int units, const aux_draw *draw, aux_span rows,
                          const aux_batch *batch) {
  for (int place = 0; place < stack->count; place++) {
    noise_site site = {&stack->noises[place], draw, 0, place};
    if (!batch->dense.data) {
      for (int row = rows.begin; site.noise->kind == AUX_DROPOUT && row < rows.end; row++)
        drop_listed(site, &batch->lists, row);
    } else if (site.noise->kind == AUX_KICK && !draw->random) {
      add_mean_kick(site, batch->dense, rows, units);
    } else {
      apply_noise(site, batch->dense, (aux_block){0}, rows, (aux_span){0, units});
    }
  }
}
