/* Converts and transforms runs of a dense matrix's cells, a vector at a time. */

/* Memory serves a few streams twice as fast as one, so rows are read abreast, and each fetches a later one. */
typedef struct {
  int rows;
  const void *cells[AUX_ROWS_ABREAST], *later[AUX_ROWS_ABREAST];
  aux_block out;
} row_runs;

/* Reads at least LANES cells of each run to the columns from `first` on. The last vector overlaps the one before. */
INLINE ivec read_runs_of(const bool DOUBLES, const bool TRANSFORMS, const aux_transform *transform,
                         const row_runs *shared, ptrdiff_t first, ptrdiff_t count) {
  const ptrdiff_t size = DOUBLES ? sizeof(double) : sizeof(float);
  const aux_transform fields = TRANSFORMS ? *transform : (aux_transform){0};
  const row_runs runs = *shared;
  ivec broken = {0};
  for (ptrdiff_t done = 0; done < count; done += LANES) {
    const ptrdiff_t at = done + LANES > count ? count - LANES : done;
    for (int r = 0; r < runs.rows; r++) {
      const aux_matrix run = {.data = runs.cells[r], .cells = DOUBLES ? AUX_FLOAT64 : AUX_FLOAT32};
      float values[LANES];
      if (done * size % AUX_CACHE_LINE == 0)
        UNROLL for (ptrdiff_t byte = 0; byte < LANES * size; byte += AUX_CACHE_LINE)
          prefetch_to_l2((uintptr_t)runs.later[r] + (uintptr_t)(done * size + byte));
      /* Of a fixed length, so that compilers vectorise it with no tail. */
      _Pragma("GCC unroll 1") for (ptrdiff_t j = 0; j < LANES; j++)
        values[j] = cell(TRANSFORMS ? &fields : NULL, first + at + j, matrix_value(&run, at + j));
      broken |= store_checked(aux_row(runs.out, r) + first + at, vload(values));
    }
  }
  return broken;
}

static ivec read_runs(bool doubles, const aux_transform *transform, const row_runs *runs, int first, int count) {
  if (transform && doubles) return read_runs_of(true, true, transform, runs, first, count);
  if (transform) return read_runs_of(false, true, transform, runs, first, count);
  if (doubles) return read_runs_of(true, false, NULL, runs, first, count);
  return read_runs_of(false, false, NULL, runs, first, count);
}

/* Integers, and cells that do not lie side by side, are first copied to a run of doubles. */
static ivec read_by_copy(const aux_matrix *matrix, const aux_transform *transform, int64_t row, int n, float *out) {
  enum { PIECE = 256 };
  const int32_t *source = transform ? transform->source : NULL;
  ivec broken = {0};
  for (int first = 0, count; first < n; first += count) {
    double x[PIECE + LANES];
    count = n - first < PIECE + LANES ? n - first : PIECE;
    const ptrdiff_t start = row * matrix->row_stride + (source ? 0 : first) * matrix->column_stride;
    copy_cells(matrix, (cell_picks){start, matrix->column_stride, source ? source + first : NULL, .count = count}, x);
    if (count < LANES) { /* then it is the whole row, whose padding is clear */
      for (int j = 0; j < count; j++) out[j] = cell(transform, j, x[j]);
      return store_checked(out, vload(out));
    }
    broken |= read_runs(true, transform, &(row_runs){1, {x}, {x}, {out, 0}}, first, count);
  }
  return broken;
}
