/* Weighted sums of the rows that a list of non-zeros names, in the dense tile's order, so with the same bits. */

enum { SPARSE_VECTORS = 8 }; /* enough sums in flight for two multipliers with a latency of four */

typedef struct {
  const int32_t *index;
  const float *value;
  int count;
  const float *rows;
  ptrdiff_t stride;
  const float *start;
  float *out; /* out = start + the sum of value[e] * rows[index[e]] */
} sparse_product;

INLINE void sparse_tile(const int VECTORS, const sparse_product *p, int column, lookahead *ahead) {
  vec sum[SPARSE_VECTORS];
  UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vload(p->start + column + v * LANES);
  for (int e = 0; e < p->count; e++) {
    const float *row = p->rows + column + p->index[e] * p->stride;
    KEEP_IN_REGISTER(row); /* one address register: indexed loads are slower */
    if (ahead) advance(ahead);
    UNROLL for (int v = 0; v < VECTORS; v++) sum[v] = vfma(vsplat(p->value[e]), vload(row + v * LANES), sum[v]);
  }
  UNROLL for (int v = 0; v < VECTORS; v++) vstore(p->out + column + v * LANES, sum[v]);
}

INLINE void multiply_sparse(const sparse_product *p, int width, lookahead *ahead) {
  int column = 0;
  for (; width - column >= SPARSE_VECTORS * LANES; column += SPARSE_VECTORS * LANES)
    sparse_tile(SPARSE_VECTORS, p, column, ahead);
  UNROLL for (int vectors = 1; vectors < SPARSE_VECTORS; vectors++)
    if (width - column == vectors * LANES && vectors * LANES % AUX_PAD == 0) sparse_tile(vectors, p, column, ahead);
}
