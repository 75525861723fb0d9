/* Weighted sums of the rows that lists of non-zeros name, in the dense tile's order, so with the same bits. */

enum { SPARSE_VECTORS = 8 }; /* enough sums in flight for two multipliers with a latency of four */

/* Row r of c = row r of start + the sum, over list r, of value * b[index]. */
typedef struct {
  int rows;
  aux_lists lists;
  aux_block b;        /* as wide as its stride */
  aux_block start, c; /* a stride of 0 repeats one row, such as the bias */
  bool rectify;       /* store max(0, sum) */
} sparse_product;

INLINE void sparse_strip(const int VECTORS, sparse_product p, ptrdiff_t width, int column, lookahead *ahead) {
  const float *b = p.b.data + column, *start = p.start.data + column;
  float *c = p.c.data + column;
  for (int row = 0; row < p.rows; row++, start += p.start.stride, c += p.c.stride) {
    vec sum[SPARSE_VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vload(start + v * LANES);
    for (ptrdiff_t e = p.lists.begin[row], end = p.lists.end[row]; e < end; e++) {
      const vec value = vsplat(p.lists.value[e]);
      const float *weights = b + p.lists.index[e] * width;
      KEEP_IN_REGISTER(weights); /* one address register: indexed loads are slower */
      if (ahead) advance(ahead);
      UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vfma(value, vload(weights + v * LANES), sum[v]);
    }
    if (p.rectify)
      UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vmax(vsplat(0), sum[v]);
    UNROLL for (int v = 0; v < VECTORS; v++) vstore(c + v * LANES, sum[v]);
  }
}

INLINE void sparse_strips(const sparse_product *p, int width, lookahead *ahead) {
  int column = 0;
  for (; width - column >= SPARSE_VECTORS * LANES; column += SPARSE_VECTORS * LANES)
    sparse_strip(SPARSE_VECTORS, *p, width, column, ahead);
  UNROLL for (int vectors = 1; vectors < SPARSE_VECTORS; vectors++)
    if (width - column == vectors * LANES && vectors * LANES % AUX_PAD == 0)
      sparse_strip(vectors, *p, width, column, ahead);
}

/* A whole panel's width, as a constant, spares a multiplication on the way to each row. */
INLINE void sparse_panel(const sparse_product *p, lookahead *ahead) {
  if (p->b.stride == AUX_PANEL) sparse_strips(p, AUX_PANEL, ahead);
  else sparse_strips(p, (int)p->b.stride, ahead);
}

/* `next_floats` from `next` are wanted after this product, whose lists have about `entries` entries in all. */
static __attribute__((noinline)) void multiply_sparse(const sparse_product *p, size_t entries, const float *next,
                                                      size_t next_floats) {
  const size_t strips = (size_t)aux_max(1, (int)p->b.stride / (SPARSE_VECTORS * LANES));
  if (next_floats) {
    lookahead ahead = look_ahead(next, next_floats, entries * strips);
    sparse_panel(p, &ahead);
  } else {
    sparse_panel(p, NULL);
  }
}
