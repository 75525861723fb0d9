/* Philox4x32-10 (Salmon et al. 2011), one counter per lane.
 *
 * A counter's four words serve units 16 apart within a group of 64, whatever the vector width:
 * unit 64 g + 16 w + c takes word w of counter 16 g + c. */
enum { RANDOM_GROUP = 64, RANDOM_WORD_STEP = 16, ROUNDS = 10 };
/* The rounds are one long chain, so several rows go side by side. */
enum { CHAINED_ROWS = REGISTERS / 8, DRAWN_ROWS = 32 / CHAINED_ROWS * CHAINED_ROWS };

/* Words 1 and 3 must start alike in all lanes. A low half is used a round after the high one, which by then has been
 * swapped back, so only the last low halves are left in the wrong order. */
INLINE void philox_rounds(const int BLOCKS, uvec words[][4], uint64_t key) {
  UNROLL for (uint32_t round = 0; round < ROUNDS; round++) {
    const uint32_t key0 = (uint32_t)key + round * 0x9E3779B9u, key1 = (uint32_t)(key >> 32) + round * 0xBB67AE85u;
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      uvec *word = words[block], high0, low0, high2, low2;
      vmultiply_wide(word[0], 0xD2511F53u, &high0, &low0);
      vmultiply_wide(word[2], 0xCD9E8D57u, &high2, &low2);
      word[0] = high2 ^ word[1] ^ key0, word[1] = low2;
      word[2] = high0 ^ word[3] ^ key1, word[3] = low0;
    }
  }
  UNROLL for (int block = 0; block < BLOCKS; block++)
    UNROLL for (int w = 1; w < 4; w += 2) words[block][w] = vswap_like_high(words[block][w]);
}

static void philox(uint32_t counter[4], uint64_t key) {
  uvec word[4];
  for (int w = 0; w < 4; w++) word[w] = counter[w] + (uvec){0};
  philox_rounds(1, &word, key);
  for (int w = 0; w < 4; w++) counter[w] = word[w][LANES - 1];
}

/* The counters of one vector of units in `count` rows or, if `listed`, of `count` vectors in one row. */
typedef struct {
  int row, count;
  const ivec *units;
  bool listed;
} counter_run;

/* The blocks from `first` on. PLAIN ones are rows of one step. Those differ in a single word, so the compiler shares
 * four of the first six products. */
INLINE void draw_blocks(const int BLOCKS, const bool PLAIN, const aux_draw *draw, uint32_t tag, counter_run run,
                        int first, uvec out[][4]) {
  uvec words[CHAINED_ROWS][4];
  const bool listed = !PLAIN && run.listed;
  UNROLL for (int b = 0; b < BLOCKS; b++) {
    const ivec unit = run.units[listed ? aux_min(first + b, run.count - 1) : 0];
    uint32_t source_row = (uint32_t)(listed ? run.row : run.row + first + b);
    uint64_t step = draw->step;
    if (!PLAIN && draw->samples > 1) {
      step += (draw->first_sample + source_row) % draw->samples;
      source_row = (draw->first_sample + source_row) / draw->samples;
    }
    words[b][0] = (uvec)((unit >> 6 << 4) | (unit & 15));
    words[b][1] = (draw->shared_by_rows ? 0 : draw->first_row + source_row) + (uvec){0};
    words[b][2] = (uint32_t)step + (uvec){0};
    words[b][3] = (tag | (uint32_t)(step >> 32 & 0xFFF)) + (uvec){0};
  }
  philox_rounds(BLOCKS, words, draw->seed);
  UNROLL for (int i = 0; i < 4 * BLOCKS; i++) out[first + i / 4][i % 4] = words[i / 4][i % 4];
}

/* With `first_row` in place of the draw's. `words` has room for a multiple of CHAINED_ROWS. */
static __attribute__((noinline)) void draw_words(const aux_draw *shared, int position, int place, uint32_t first_row,
                                                 const counter_run *wanted, uvec words[][4]) {
  aux_draw draw = *shared;
  draw.first_row = first_row;
  /* The last counter word: 12 high bits of the step, 16 of position, 3 of place in the stack, 1 of stream. */
  const uint32_t tag = (uint32_t)position << 12 | (uint32_t)place << 28 | (uint32_t)draw.sampling << 31;
  counter_run run = *wanted;
  const ivec units = *run.units; /* or each store would make the compiler read them again */
  int b = 0;
  if (run.listed || draw.samples > 1)
    for (; b < run.count; b += CHAINED_ROWS) draw_blocks(CHAINED_ROWS, false, &draw, tag, run, b, words);
  run.units = &units;
  for (; run.count - b > CHAINED_ROWS / 2; b += CHAINED_ROWS)
    draw_blocks(CHAINED_ROWS, true, &draw, tag, run, b, words);
  for (; b < run.count; b++) draw_blocks(1, true, &draw, tag, run, b, words);
}

/* Rows 2 n and 2 n + 1 can split the words of row n's counter. Each leads with its own 16 bits, and the other's only
 * break a tie. So a row's mask has the same distribution as with words of its own. */
INLINE uvec word_for_row(uvec word, bool odd) { return odd ? word << 16 | word >> 16 : word; }

/* True with probability `rate`, to 24 bits: never at 0 and always at 1. */
INLINE ivec threshold_of(vec rate) {
  const ivec floor = __builtin_convertvector(rate * 0x1p24f, ivec);
  return floor - (vfloat(floor) < rate * 0x1p24f);
}
INLINE ivec bernoulli(uvec bits, ivec threshold) { return (ivec)(bits >> 8) < threshold; }

INLINE vec symmetric_uniform(uvec bits) { return vfloat((ivec)bits) * 0x1p-31f; }

/* Box-Muller, in place on the first `used` words of each row. The uniform lies in (0, 1], and the bit that it leaves
 * over picks the half of the circle. In one loop, the chain would be too long for the CPU to overlap rows. */
static void make_gaussian(uvec words[][4], int rows, int used) {
  for (int w = 0; w < used; w += 2) {
    vec radius[DRAWN_ROWS];
    for (int row = 0; row < rows; row++)
      radius[row] = -2.0f * vlog((vfloat((ivec)(words[row][w] & INT32_MAX)) + 1.0f) * 0x1p-31f);
    for (int row = 0; row < rows; row++) {
      vec length = vsqrt(radius[row]), sine, cosine;
      vsincos(symmetric_uniform(words[row][w + 1]) * 1.57079633f, &sine, &cosine);
      words[row][w] = (uvec)vflip_sign(length * cosine, (ivec)words[row][w]);
      words[row][w + 1] = (uvec)(length * sine);
    }
  }
}
