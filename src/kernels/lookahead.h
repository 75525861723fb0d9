/* Weights come from memory while arithmetic runs: each turn of a tile's inner loop fetches a little of what is next.
 * Addresses are integers because they may run past an array, which a prefetch ignores. */

typedef struct { uintptr_t at, step; } lookahead;

/* The first cache can wait for few lines at once, and those from memory would hold up the ones from the second. */
INLINE void prefetch_to_l2(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Of whole cache lines. Unlike with aux_prefetch_bytes, a constant count leaves no loop. */
INLINE void prefetch_run(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) prefetch_to_l2((uintptr_t)(start + at));
}

/* Up to two strips of AUX_UNIT_BLOCK columns. Without `one` there is no `other`. */
typedef struct { const float *one, *other; ptrdiff_t stride; } strip_pair;

INLINE void prefetch_pair(strip_pair strips, int row) {
  prefetch_run(strips.one + row * strips.stride, AUX_UNIT_BLOCK);
  if (strips.other) prefetch_run(strips.other + row * strips.stride, AUX_UNIT_BLOCK);
}

/* The panel after the one at `first`, where a block is too large to be in cache; otherwise nothing. */
INLINE strip_pair panel_after(aux_block block, int rows, int first, int end) {
  _Static_assert((int)AUX_PANEL == AUX_UNIT_BLOCK, "a panel is one strip");
  if (first + 2 * AUX_PANEL > end || rows * block.stride <= AUX_CACHED_WEIGHTS) return (strip_pair){0};
  return (strip_pair){block.data + first + AUX_PANEL, NULL, block.stride};
}

/* Asking for ownership at once saves a second trip where another core has read the line. */
INLINE void prefetch_to_write(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) __builtin_prefetch(start + at, 1, 2);
}

/* Covers `floats` floats from `start` in `turns` turns, as far as eight cache lines for each of a turn's steps allow. */
INLINE lookahead look_ahead(const float *start, size_t floats, size_t turns, size_t steps) {
  const size_t step = floats * sizeof(float) / (turns + 1) + 1, most = steps * 8 * AUX_CACHE_LINE;
  return (lookahead){(uintptr_t)start, step < most ? step : most};
}

/* Few rows give few turns, so steps may be LONG: more than a cache line. */
INLINE void advance(const bool LONG, lookahead *ahead) {
  prefetch_to_l2(ahead->at);
  if (LONG && __builtin_expect(ahead->step > AUX_CACHE_LINE, false))
    for (uintptr_t more = AUX_CACHE_LINE; more < ahead->step; more += AUX_CACHE_LINE) prefetch_to_l2(ahead->at + more);
  ahead->at += ahead->step;
}
