/* Reads rows of the caller's matrix through the column transform, into dense rows. */

INLINE void clear_row_end(float *row, int n) {
  UNROLL for (int j = LANES; j <= AUX_PAD; j += LANES) vstore(row + aux_padded(n) - j, vsplat(0));
}

/* Some rows to read. Shuffled rows are cache misses, so those up to `fetch_until` are fetched ahead. */
typedef struct {
  const aux_matrix *matrix;
  const aux_transform *transform;
  aux_selection selection;
  int columns, inputs; /* before the transform, and after */
  int fetch_until;
} row_source;

INLINE const void *cells_of(const row_source *source, int row) {
  const aux_matrix *matrix = source->matrix;
  const ptrdiff_t at = aux_selected(source->selection, row) * matrix->row_stride;
  return (const char *)matrix->data + at * aux_cell_bytes(matrix);
}

INLINE int fetched_bytes(const row_source *source) {
  enum { FETCHED_COLUMNS = 1536 }; /* the hardware takes over in a very long row */
  return aux_min(source->columns, FETCHED_COLUMNS) * aux_cell_bytes(source->matrix);
}

INLINE int rows_ahead(const row_source *source) {
  enum { LINES_AHEAD = 160 };
  return aux_max(AUX_ROWS_ABREAST, LINES_AHEAD / (fetched_bytes(source) / AUX_CACHE_LINE + 4));
}

INLINE void fetch_row(const row_source *source, int row) {
  if (row >= source->fetch_until || !source->selection.index || !aux_has_runs(source->matrix)) return;
  aux_prefetch_bytes(cells_of(source, row), fetched_bytes(source));
}

INLINE bool fits_a_vector(const row_source *source) {
  const aux_matrix *matrix = source->matrix;
  return source->inputs <= LANES && aux_has_runs(matrix) && !source->transform && matrix->cells == AUX_FLOAT32;
}

/* Fetches the rows that are too near the start for an earlier one to do it. */
INLINE void start_fetching(const row_source *source, int first) {
  if (source->inputs < LANES || fits_a_vector(source)) return;
  for (int row = first + AUX_ROWS_ABREAST, end = first + rows_ahead(source); row < end; row++) fetch_row(source, row);
}

static ivec read_abreast(const row_source *source, aux_span rows, aux_block out) {
  const int ahead = rows_ahead(source);
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row += AUX_ROWS_ABREAST) {
    row_runs runs = {aux_min(AUX_ROWS_ABREAST, rows.end - row), .out = aux_rows_from(out, row - rows.begin)};
    for (int r = 0; r < runs.rows; r++) {
      runs.cells[r] = cells_of(source, row + r);
      runs.later[r] = row + r + ahead < source->fetch_until ? cells_of(source, row + r + ahead) : runs.cells[r];
      clear_row_end(aux_row(runs.out, r), source->inputs);
    }
    broken |= read_runs(source->matrix->cells == AUX_FLOAT64, source->transform, &runs, 0, source->inputs);
  }
  return broken;
}

/* Rows of plain floats that fit in a vector. The loop is so short that the CPU overlaps their misses by itself. */
static ivec read_vectors(const row_source *shared, aux_span rows, aux_block out) {
  const aux_matrix matrix = *shared->matrix;
  const row_source source = *shared;
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++, out.data += out.stride) {
    const float *cells = (const float *)matrix.data + aux_selected(source.selection, row) * matrix.row_stride;
    broken |= store_checked(out.data, vload_first(cells, source.inputs));
    UNROLL for (int j = LANES; j < AUX_PAD; j += LANES) vstore(out.data + j, vsplat(0));
  }
  return broken;
}

/* Up to LANES rows of a strided matrix with up to AUX_PAD inputs, as a vector for each input with a lane for each row.
 * All the loads come before any scaling, so that their cache misses overlap. */
static ivec read_columns(const row_source *source, int row, int count, float *restrict columns) {
  const aux_matrix matrix = *source->matrix;
  const aux_transform fields = source->transform ? *source->transform : (aux_transform){0};
  const int64_t first = source->selection.first + row, *index = source->selection.index;
  double values[AUX_PAD][LANES];
  ivec broken = {0};
  for (int k = 0; k < source->inputs; k++) {
    const ptrdiff_t column = fields.source ? fields.source[k] : k;
    const ptrdiff_t start = column * matrix.column_stride + (index ? 0 : first * matrix.row_stride);
    if (count < LANES) memset(values[k], 0, sizeof values[k]);
    copy_cells(&matrix, (cell_picks){start, matrix.row_stride, NULL, index ? index + first : NULL, count}, values[k]);
  }
  for (int k = 0; k < source->inputs; k++) {
    float line[LANES];
    if (source->transform)
      _Pragma("GCC unroll 1") for (int r = 0; r < LANES; r++) line[r] = transformed(&fields, k, values[k][r]);
    else
      for (int r = 0; r < LANES; r++) line[r] = (float)values[k][r];
    broken |= store_checked(columns + k * LANES, vkeep(vlanes() < count, vload(line)));
  }
  return broken;
}

/* Rows too narrow to fill a vector are converted a column at a time. */
static ivec read_narrow(const row_source *source, aux_span rows, aux_block out) {
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row += LANES) {
    const int count = aux_min(LANES, rows.end - row);
    const aux_block some = aux_rows_from(out, row - rows.begin);
    float columns[LANES * LANES];
    broken |= read_columns(source, row, count, columns);
    for (int r = 0; LANES % AUX_PAD && r < count; r++) clear_row_end(aux_row(some, r), source->inputs);
    transpose(columns, LANES, source->inputs, count, some);
  }
  return broken;
}

static ivec read_singly(const row_source *source, aux_span rows, aux_block out) {
  const int n = source->inputs, ahead = rows_ahead(source);
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++) {
    float *values = aux_row(out, row - rows.begin);
    const int64_t at = aux_selected(source->selection, row);
    clear_row_end(values, n);
    if (source->matrix->indptr) {
      fetch_csr_rows_after(source->matrix, source->selection, row, source->fetch_until);
      expand_csr_row(source->matrix, source->transform, at, n, values);
      for (int j = 0; j < n; j += LANES) broken |= store_checked(values + j, vload(values + j));
    } else {
      fetch_row(source, row + ahead);
      broken |= read_by_copy(source->matrix, source->transform, at, n, values);
    }
  }
  return broken;
}

/* Writes each row's inputs and their padding, from the start of `out`. Returns bits of which some are set if any value
 * is not finite. */
INLINE ivec read_rows(const row_source *source, aux_span rows, aux_block out) {
  if (fits_a_vector(source)) return read_vectors(source, rows, out);
  if (source->inputs < LANES && !source->matrix->indptr && rows.end - rows.begin >= LANES / 4)
    return read_narrow(source, rows, out);
  const bool picks_columns = source->transform && source->transform->source;
  const bool in_runs = aux_has_runs(source->matrix) && source->matrix->cells <= AUX_FLOAT64 && !picks_columns;
  return in_runs && source->inputs >= LANES ? read_abreast(source, rows, out) : read_singly(source, rows, out);
}

/* Returns whether every input is finite. */
static bool gather(const aux_model *model, const aux_matrix *matrix, aux_selection selection, aux_span rows,
                   const aux_batch *batch) {
  if (!batch->dense.data) return gather_lists(model, matrix, selection, rows, &batch->lists);
  const row_source source = {matrix, model->transform, selection, model->n_columns, model->layers[0].inputs, rows.end};
  start_fetching(&source, rows.begin);
  return !vany(read_rows(&source, rows, aux_rows_from(batch->dense, rows.begin)));
}
