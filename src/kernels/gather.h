/* Reads rows of the caller's matrix through the column transform, into dense rows. */

/* Memory serves a few streams twice as fast as one, so rows are read abreast, and each fetches a later one. */
enum { ROWS_ABREAST = 4 };
typedef struct {
  int rows;
  const void *cells[ROWS_ABREAST], *later[ROWS_ABREAST];
  aux_block out;
} row_runs;

/* Returns bits that are set only where x is not finite. */
INLINE ivec store_checked(float *to, vec x) {
  vstore(to, x + 0.0f); /* masking by multiplication leaves -0, which the listing would not skip */
  return (ivec)(x - x);
}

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
      const aux_matrix run = {.data = runs.cells[r], .doubles = DOUBLES};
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

/* Cells that do not lie side by side are first copied to where they do, if they fill a vector. */
static void read_scattered(const aux_matrix *shared, const aux_transform *transform, int64_t row, int n, float *out) {
  enum { PIECE = 256 };
  const aux_matrix matrix = *shared;
  const int32_t *source = transform ? transform->source : NULL;
  const ptrdiff_t start = row * matrix.row_stride;
  for (int first = 0, count; first < n; first += count) {
    double x[PIECE + LANES];
    count = n - first < PIECE + LANES ? n - first : PIECE;
    _Pragma("GCC unroll 4") for (ptrdiff_t j = 0; j < count; j++)
      x[j] = matrix_value(&matrix, start + (source ? source[first + j] : first + j) * matrix.column_stride);
    if (count >= LANES) read_runs(true, transform, &(row_runs){1, {x}, {x}, {out, 0}}, first, count);
    else
      for (int j = 0; j < count; j++) out[j] = cell(transform, j, x[j]);
  }
}

INLINE void clear_row_end(float *row, int n) {
  UNROLL for (int j = LANES; j <= AUX_PAD; j += LANES) vstore(row + aux_padded(n) - j, vsplat(0));
}

/* Some rows to read. Shuffled rows are cache misses, so those up to `fetch_until` are fetched ahead. */
typedef struct {
  const aux_matrix *matrix;
  const aux_transform *transform;
  aux_selection selection;
  int columns, n; /* of the matrix, and after the transform */
  int fetch_until;
} row_source;

INLINE const void *cells_of(const row_source *source, int row) {
  const aux_matrix *matrix = source->matrix;
  const ptrdiff_t at = aux_selected(source->selection, row) * matrix->row_stride;
  return (const char *)matrix->data + at * (matrix->doubles ? 8 : 4);
}

INLINE bool has_runs(const aux_matrix *matrix) { return !matrix->indptr && matrix->column_stride == 1; }

INLINE int rows_ahead(const row_source *source) {
  enum { LINES_AHEAD = 160 };
  return aux_max(ROWS_ABREAST, LINES_AHEAD / (source->columns / (source->matrix->doubles ? 8 : 16) + 4));
}

INLINE void fetch_row(const row_source *source, int row) {
  if (row >= source->fetch_until || !source->selection.index || !has_runs(source->matrix)) return;
  aux_prefetch_bytes(cells_of(source, row), (ptrdiff_t)source->columns * (source->matrix->doubles ? 8 : 4));
}

INLINE bool is_short(const row_source *source) {
  return source->n <= LANES && has_runs(source->matrix) && !source->transform && !source->matrix->doubles;
}

/* Fetches the rows that are too near the start for an earlier one to do it. */
INLINE void start_fetching(const row_source *source, int first) {
  if (is_short(source)) return;
  for (int row = first + ROWS_ABREAST, end = first + rows_ahead(source); row < end; row++) fetch_row(source, row);
}

static ivec read_abreast(const row_source *source, aux_span rows, aux_block out) {
  const int ahead = rows_ahead(source);
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row += ROWS_ABREAST) {
    row_runs runs = {aux_min(ROWS_ABREAST, rows.end - row), .out = aux_rows_from(out, row - rows.begin)};
    for (int r = 0; r < runs.rows; r++) {
      runs.cells[r] = cells_of(source, row + r);
      runs.later[r] = row + r + ahead < source->fetch_until ? cells_of(source, row + r + ahead) : runs.cells[r];
      clear_row_end(aux_row(runs.out, r), source->n);
    }
    broken |= read_runs(source->matrix->doubles, source->transform, &runs, 0, source->n);
  }
  return broken;
}

/* Rows of plain floats that fit in a vector. The loop is so short that the CPU overlaps their misses by itself. */
static ivec read_short(const row_source *shared, aux_span rows, aux_block out) {
  const aux_matrix matrix = *shared->matrix;
  const row_source source = *shared;
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++, out.data += out.stride) {
    const float *cells = (const float *)matrix.data + aux_selected(source.selection, row) * matrix.row_stride;
    broken |= store_checked(out.data, vload_first(cells, source.n));
    UNROLL for (int j = LANES; j < AUX_PAD; j += LANES) vstore(out.data + j, vsplat(0));
  }
  return broken;
}

static ivec read_singly(const row_source *source, aux_span rows, aux_block out) {
  const int n = source->n, ahead = rows_ahead(source);
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++) {
    float *values = aux_row(out, row - rows.begin);
    const int64_t at = aux_selected(source->selection, row);
    clear_row_end(values, n);
    if (source->matrix->indptr) {
      fetch_csr_rows_after(source->matrix, source->selection, row, source->fetch_until);
      expand_csr_row(source->matrix, source->transform, at, n, values);
    } else {
      fetch_row(source, row + ahead);
      read_scattered(source->matrix, source->transform, at, n, values);
    }
    for (int j = 0; j < n; j += LANES) broken |= store_checked(values + j, vload(values + j));
  }
  return broken;
}

/* Writes n values a row and their padding, from the start of `out`. Returns bits of which some are set if any value is
 * not finite. */
INLINE ivec read_rows(const row_source *source, aux_span rows, aux_block out) {
  if (is_short(source)) return read_short(source, rows, out);
  const bool in_runs = has_runs(source->matrix) && !(source->transform && source->transform->source);
  return in_runs && source->n >= LANES ? read_abreast(source, rows, out) : read_singly(source, rows, out);
}

/* Returns whether every input is finite. */
static bool gather(const aux_model *model, const aux_matrix *matrix, aux_selection selection, aux_span rows,
                   const aux_batch *batch) {
  if (!batch->dense.data) return gather_lists(model, matrix, selection, rows, &batch->lists);
  const row_source source = {matrix, model->transform, selection, model->n_columns, model->layers[0].inputs, rows.end};
  start_fetching(&source, rows.begin);
  return !vany(read_rows(&source, rows, aux_rows_from(batch->dense, rows.begin)));
}
