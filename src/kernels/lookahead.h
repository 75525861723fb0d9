/* Weights come from memory while arithmetic runs: each turn of a tile's inner loop fetches a little of what is next.
 * Addresses are integers because they may run past an array, which a prefetch ignores. */

typedef struct { uintptr_t at, step; } lookahead;

/* The first cache can wait for few lines at once, and those from memory would hold up the ones from the second. */
INLINE void prefetch_to_l2(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Of whole cache lines. Unlike with aux_prefetch_bytes, a constant count leaves no loop. */
INLINE void prefetch_run(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) prefetch_to_l2((uintptr_t)(start + at));
}

typedef struct { const float *start; size_t count; } float_run;

/* Some rows of up to two strips of AUX_UNIT_BLOCK columns. A strip with no data is left out. */
typedef struct { int rows; aux_block one, other; } strip_pair;

/* What is wanted after a product. */
typedef struct { float_run run; strip_pair strips; } wanted_next;

INLINE void prefetch_first_row(aux_block *strip) {
  if (strip->data) prefetch_run(strip->data, AUX_UNIT_BLOCK), strip->data += strip->stride;
}

/* Takes up to `rows` rows off the strips and fetches them. */
INLINE void advance_strips(strip_pair *left, int rows) {
  for (int row = 0; left->rows && row < rows; row++, left->rows--)
    prefetch_first_row(&left->one), prefetch_first_row(&left->other);
}

INLINE aux_block strip_at(aux_block block, int row, int column) {
  return (aux_block){aux_row(block, row) + column, block.stride};
}

INLINE bool outgrows_cache(aux_block block, int rows) { return rows * block.stride > AUX_CACHED_WEIGHTS; }

/* The panel after the one at `first`, where a block is too large to be in cache; otherwise nothing. */
INLINE strip_pair panel_after(aux_block block, int rows, int first, int end) {
  _Static_assert((int)AUX_PANEL == AUX_UNIT_BLOCK, "a panel is one strip");
  if (first + 2 * AUX_PANEL > end || !outgrows_cache(block, rows)) return (strip_pair){0};
  return (strip_pair){rows, strip_at(block, 0, first + AUX_PANEL), {0}};
}

/* Asking for ownership at once saves a second trip where another core has read the line. */
INLINE void prefetch_to_write(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) __builtin_prefetch(start + at, 1, 2);
}

enum { MOST_LINES_A_STEP = 8 };

/* Covers the run in `turns` turns, as far as `most_lines` cache lines a turn allow. */
INLINE lookahead look_ahead(float_run run, size_t turns, size_t most_lines) {
  const size_t bytes = run.count * sizeof(float), most = most_lines * AUX_CACHE_LINE;
  const size_t step = turns ? (bytes + turns - 1) / turns : 0;
  return (lookahead){(uintptr_t)run.start, step < most ? step : most};
}

/* Few rows give few turns, so steps may be LONG: more than a cache line. */
INLINE void advance(const bool LONG, lookahead *ahead) {
  prefetch_to_l2(ahead->at);
  if (LONG && __builtin_expect(ahead->step > AUX_CACHE_LINE, false))
    for (uintptr_t more = AUX_CACHE_LINE; more < ahead->step; more += AUX_CACHE_LINE) prefetch_to_l2(ahead->at + more);
  ahead->at += ahead->step;
}
