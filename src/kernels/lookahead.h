/* Weights come from memory while arithmetic runs: each turn of a tile's inner loop fetches a little of what is next.
 * Addresses are integers because they may run past an array, which a prefetch ignores. */

typedef struct { uintptr_t at, step; } lookahead;

/* The first cache can wait for few lines at once, and those from memory would hold up the ones from the second. */
INLINE void prefetch_to_l2(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

/* Of whole cache lines. Unlike with aux_prefetch_bytes, a constant count leaves no loop. */
INLINE void prefetch_run(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) prefetch_to_l2((uintptr_t)(start + at));
}

/* The panel after the one at `first`, where a block is too large to be in cache; otherwise nothing. */
INLINE aux_block panel_after(aux_block block, int rows, int first, int end) {
  bool wanted = first + 2 * AUX_PANEL <= end && rows * block.stride > AUX_CACHED_WEIGHTS;
  return (aux_block){wanted ? block.data + first + AUX_PANEL : NULL, block.stride};
}

/* Asking for ownership at once saves a second trip where another core has read the line. */
INLINE void prefetch_to_write(const float *start, int count) {
  for (int at = 0; at < count; at += AUX_CACHE_LINE / sizeof(float)) __builtin_prefetch(start + at, 1, 2);
}

/* Covers `floats` floats from `start` in `turns` turns, as far as one cache line a turn allows. */
INLINE lookahead look_ahead(const float *start, size_t floats, size_t turns) {
  size_t step = floats * sizeof(float) / (turns + 1) + 1;
  return (lookahead){(uintptr_t)start, step < AUX_CACHE_LINE ? step : AUX_CACHE_LINE};
}

INLINE void advance(lookahead *ahead) {
  prefetch_to_l2(ahead->at);
  ahead->at += ahead->step;
}
