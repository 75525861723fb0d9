/* Weighted sums of the rows that lists of non-zeros name, in the dense tile's order, so with the same bits. */

/* Eight sums in flight fill two multipliers with a latency of four, where a panel has that many vectors. */
enum { STRIP_VECTORS = 8 * LANES < AUX_PANEL ? 8 : AUX_PANEL / LANES };

/* Row r of c = row r of start + the sum, over list r, of value * b[index]. */
typedef struct {
  int rows;
  aux_lists lists;
  aux_block b;        /* as wide as its stride */
  aux_block start, c; /* a stride of 0 repeats one row, such as the bias */
  bool rectify;       /* store max(0, sum) */
  float_run next;     /* wanted after this product; with no count, just the listed rows of a panel as wide as b */
} sparse_product;

/* What each entry fetches: up to a cache line of a run, more than that, or its own row of another panel. */
typedef enum { NO_FETCH, SHORT_FETCH, LONG_FETCH, ROW_FETCH } fetch_kind;

INLINE void sparse_strip(const int VECTORS, const fetch_kind FETCH, sparse_product p, ptrdiff_t width, int column,
                         lookahead *ahead) {
  const float *b = p.b.data + column, *start = p.start.data + column;
  float *c = p.c.data + column;
  for (int row = 0; row < p.rows; row++, start += p.start.stride, c += p.c.stride) {
    vec sum[STRIP_VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vload(start + v * LANES);
    if (FETCH && row + 2 < p.rows) prefetch_to_write(c + 2 * p.c.stride, VECTORS * LANES);
    for (ptrdiff_t e = p.lists.begin[row], end = p.lists.end[row]; e < end; e++) {
      const vec value = vsplat(p.lists.value[e]);
      const float *weights = b + p.lists.index[e] * width;
      KEEP_IN_REGISTER(weights); /* one address register: indexed loads are slower */
      if (FETCH == ROW_FETCH) prefetch_run(p.next.start + (weights - p.b.data), VECTORS * LANES);
      else if (FETCH) advance(FETCH == LONG_FETCH, ahead);
      UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vfma(value, vload(weights + v * LANES), sum[v]);
    }
    if (p.rectify)
      UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vmax(vsplat(0), sum[v]);
    UNROLL for (int v = 0; v < VECTORS; v++) vstore(c + v * LANES, sum[v]);
  }
}

INLINE void sparse_strips(const fetch_kind FETCH, const sparse_product *p, int width, lookahead ahead) {
  int column = 0;
  for (; width - column >= STRIP_VECTORS * LANES; column += STRIP_VECTORS * LANES)
    sparse_strip(STRIP_VECTORS, FETCH, *p, width, column, &ahead);
  UNROLL for (int vectors = 1; vectors < STRIP_VECTORS; vectors++)
    if (width - column == vectors * LANES && vectors * LANES % AUX_PAD == 0)
      sparse_strip(vectors, FETCH, *p, width, column, &ahead);
}

/* A whole panel's width, as a constant, spares a multiplication on the way to each row. */
INLINE void sparse_panel(const fetch_kind FETCH, const sparse_product *p, lookahead ahead) {
  if (p->b.stride == AUX_PANEL) sparse_strips(FETCH, p, AUX_PANEL, ahead);
  else sparse_strips(FETCH, p, (int)p->b.stride, ahead);
}

INLINE size_t count_entries(aux_lists lists, int count) {
  size_t entries = 0;
  for (int list = 0; list < count; list++) entries += (size_t)(lists.end[list] - lists.begin[list]);
  return entries;
}

static __attribute__((noinline)) void multiply_sparse(const sparse_product *p) {
  const size_t strips = (size_t)aux_max(1, (int)p->b.stride / (STRIP_VECTORS * LANES));
  lookahead ahead = {0};
  if (p->next.count) ahead = look_ahead(p->next, count_entries(p->lists, p->rows) * strips, MOST_LINES_A_STEP);
  if (!p->next.start) sparse_panel(NO_FETCH, p, ahead);
  else if (!p->next.count) sparse_panel(ROW_FETCH, p, ahead);
  else if (ahead.step > AUX_CACHE_LINE) sparse_panel(LONG_FETCH, p, ahead);
  else sparse_panel(SHORT_FETCH, p, ahead);
}
