/* Philox4x32-10 (Salmon et al. 2011), one counter per lane.
 *
 * A counter's four words serve units 16 apart within a group of 64, whatever the vector width:
 * unit 64 g + 16 w + c takes word w of counter 16 g + c. */
enum { RANDOM_GROUP = 64, RANDOM_WORD_STEP = 16, ROUNDS = 10, EARLY_ROUNDS = 3 };

INLINE void philox_rounds(const int BLOCKS, const int FIRST, const int END, uvec words[][4], uint64_t key) {
  UNROLL for (uint32_t round = FIRST; round < (uint32_t)END; round++) {
    const uint32_t key0 = (uint32_t)key + round * 0x9E3779B9u, key1 = (uint32_t)(key >> 32) + round * 0xBB67AE85u;
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      uvec *word = words[block], high0, low0, high2, low2;
      vmultiply_wide(word[0], 0xD2511F53u, &high0, &low0);
      vmultiply_wide(word[2], 0xCD9E8D57u, &high2, &low2);
      word[0] = high2 ^ word[1] ^ key0, word[1] = low2;
      word[2] = high0 ^ word[3] ^ key1, word[3] = low0;
    }
  }
}

static void philox(uint32_t counter[4], uint64_t key) {
  uvec word[4];
  for (int w = 0; w < 4; w++) word[w] = counter[w] + (uvec){0};
  philox_rounds(1, 0, ROUNDS, &word, key);
  for (int w = 0; w < 4; w++) counter[w] = word[w][LANES - 1];
}

/* The last counter word: 12 high bits of the step, 16 of position, 3 of place in the stack, 1 of stream. */
INLINE void start_words(const int ROWS, const bool SAMPLES, const aux_draw *draw, int position, int place, int row,
                        ivec unit, uvec words[][4]) {
  uint32_t tag = (uint32_t)position << 12 | (uint32_t)place << 28 | (uint32_t)draw->sampling << 31;
  UNROLL for (int r = 0; r < ROWS; r++) {
    uint32_t source_row = (uint32_t)(row + r);
    uint64_t step = draw->step;
    if (SAMPLES) {
      step += (draw->first_sample + source_row) % draw->samples;
      source_row = (draw->first_sample + source_row) / draw->samples;
    }
    words[r][0] = (uvec)((unit >> 6 << 4) | (unit & 15));
    words[r][1] = (draw->shared_by_rows ? 0 : draw->first_row + source_row) + (uvec){0};
    words[r][2] = (uint32_t)step + (uvec){0};
    words[r][3] = (tag | (uint32_t)(step >> 32 & 0xFFF)) + (uvec){0};
  }
  philox_rounds(ROWS, 0, EARLY_ROUNDS, words, draw->seed);
}

/* Rows of one step differ in one word, so the compiler lets them share four of the early rounds' six products. */
INLINE void random_words(const int ROWS, const aux_draw *draw, int position, int place, int row, ivec unit,
                         uvec words[][4]) {
  if (draw->samples > 1) start_words(ROWS, true, draw, position, place, row, unit, words);
  else start_words(ROWS, false, draw, position, place, row, unit, words);
  philox_rounds(ROWS, EARLY_ROUNDS, ROUNDS, words, draw->seed);
}

/* True with probability `rate`, to 24 bits: never at 0 and always at 1. */
INLINE vec threshold_of(vec rate) { return rate * 0x1p24f; }
INLINE ivec bernoulli(uvec bits, vec threshold) { return vfloat((ivec)(bits >> 8)) < threshold; }

INLINE vec symmetric_uniform(uvec bits) { return vfloat((ivec)bits) * 0x1p-31f; }

/* Box-Muller. The uniform lies in (0, 1], and the bit that it leaves over picks the half of the circle. */
INLINE void gaussian_pair(uvec radius_bits, uvec angle_bits, vec *first, vec *second) {
  vec uniform = (vfloat((ivec)(radius_bits & INT32_MAX)) + 1.0f) * 0x1p-31f, sine, cosine;
  vec radius = vsqrt(-2.0f * vlog(uniform));
  vsincos(symmetric_uniform(angle_bits) * 1.57079633f, &sine, &cosine);
  *first = vflip_sign(radius * cosine, (ivec)radius_bits), *second = radius * sine;
}
