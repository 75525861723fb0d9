/* Reads rows of the caller's matrix through the column transform. */

INLINE double matrix_value(const aux_matrix *matrix, ptrdiff_t at) {
  return matrix->doubles ? ((const double *)matrix->data)[at] : ((const float *)matrix->data)[at];
}

INLINE int64_t csr_integer(const aux_matrix *matrix, const void *array, int64_t at) {
  return matrix->wide_indices ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

/* Infinities stay infinite, so that the caller finds them. */
INLINE float transformed(const aux_transform *transform, ptrdiff_t j, double x) {
  double shift = transform->shift[j];
  float y = (float)((x - shift) * transform->scale[j]);
  float low = transform->low[j], high = transform->high[j], fill = transform->fill[j], matches = x == shift;
  y = y < low ? low : y;
  y = y > high ? high : y;
  y = transform->indicator[j] ? matches : y;
  y = fabs(x) > DBL_MAX ? INFINITY : y;
  return x != x ? fill : y;
}

INLINE float cell(const aux_transform *transform, int j, double x) {
  return transform ? transformed(transform, j, x) : (float)x;
}

static double csr_lookup(const aux_matrix *matrix, int64_t begin, int64_t end, int column) {
  while (begin < end) {
    int64_t middle = begin + (end - begin) / 2, found = csr_integer(matrix, matrix->indices, middle);
    if (found == column) return matrix_value(matrix, middle);
    if (found < column) begin = middle + 1;
    else end = middle;
  }
  return 0;
}

static void expand_csr_row(const aux_matrix *matrix, const aux_transform *transform, int64_t row, int n, float *out) {
  int64_t begin = csr_integer(matrix, matrix->indptr, row), end = csr_integer(matrix, matrix->indptr, row + 1);
  if (transform && transform->source) {
    for (int j = 0; j < n; j++)
      out[j] = transformed(transform, j, csr_lookup(matrix, begin, end, transform->source[j]));
    return;
  }
  if (!transform || transform->keeps_zeros) memset(out, 0, (size_t)n * sizeof *out);
  else
    for (int j = 0; j < n; j++) out[j] = transformed(transform, j, 0);
  for (int64_t e = begin; e < end; e++) {
    int j = (int)csr_integer(matrix, matrix->indices, e);
    out[j] = cell(transform, j, matrix_value(matrix, e));
  }
}

/* Loops of a fixed length, which compilers vectorise with no tail. The last one overlaps the one before it. */
INLINE void transform_run(const bool DOUBLES, const aux_transform *transform, const void *values, ptrdiff_t first,
                          ptrdiff_t count, float *restrict out) {
  const aux_transform fields = *transform;
  const aux_matrix run = {.data = values, .doubles = DOUBLES};
  for (ptrdiff_t j = 0; count < LANES && j < count; j++)
    out[first + j] = transformed(&fields, first + j, matrix_value(&run, j));
  for (ptrdiff_t done = 0; count >= LANES && done < count; done += LANES) {
    ptrdiff_t at = done + LANES > count ? count - LANES : done;
    _Pragma("GCC unroll 1") for (ptrdiff_t j = 0; j < LANES; j++)
      out[first + at + j] = transformed(&fields, first + at + j, matrix_value(&run, at + j));
  }
}

/* Cells that do not lie side by side are first copied to where they do. */
static void transform_row(const aux_matrix *shared, const aux_transform *transform, ptrdiff_t start, ptrdiff_t n,
                          float *restrict out) {
  enum { PIECE = 256 };
  const aux_matrix matrix = *shared;
  const int32_t *source = transform->source;
  if (!source && matrix.column_stride == 1) {
    if (matrix.doubles) transform_run(true, transform, (const double *)matrix.data + start, 0, n, out);
    else transform_run(false, transform, (const float *)matrix.data + start, 0, n, out);
    return;
  }
  for (ptrdiff_t first = 0; first < n; first += PIECE) {
    double x[PIECE];
    ptrdiff_t count = n - first < PIECE ? n - first : PIECE;
    _Pragma("GCC unroll 4") for (ptrdiff_t j = 0; j < count; j++)
      x[j] = matrix_value(&matrix, start + (source ? source[first + j] : first + j) * matrix.column_stride);
    transform_run(true, transform, x, first, count, out);
  }
}

INLINE bool is_plain_floats(const aux_matrix *matrix, const aux_transform *transform) {
  return !matrix->indptr && !transform && !matrix->doubles && matrix->column_stride == 1;
}

/* Returns bits that are set only where x is not finite. */
INLINE ivec store_checked(float *to, vec x) {
  vstore(to, x + 0.0f); /* masking by multiplication leaves -0, which the listing would not skip */
  return (ivec)(x - x);
}

/* Copies n floats and pads them. Returns bits of which some are set if any is not finite. */
INLINE ivec copy_checked(const float *from, int n, float *to) {
  const int last = (n - 1) & -LANES;
  ivec broken = store_checked(to + last, vload_first(from + last, n - last));
  for (int j = 0; j < last; j += LANES) broken |= store_checked(to + j, vload(from + j));
  for (int j = last + LANES; j % AUX_PAD; j += LANES) vstore(to + j, vsplat(0));
  return broken;
}

/* Writes n values and their padding. */
INLINE void gather_row(const aux_matrix *matrix, const aux_transform *transform, int64_t row, int n,
                       float *restrict out) {
  ptrdiff_t start = row * matrix->row_stride;
  UNROLL for (int j = LANES; j <= AUX_PAD; j += LANES) vstore(out + aux_padded(n) - j, vsplat(0));
  if (is_plain_floats(matrix, transform)) copy_checked((const float *)matrix->data + start, n, out);
  else if (matrix->indptr) expand_csr_row(matrix, transform, row, n, out);
  else if (transform) transform_row(matrix, transform, start, n, out);
  else if (matrix->doubles && matrix->column_stride == 1)
    for (int j = 0; j < n; j++) out[j] = (float)((const double *)matrix->data)[start + j];
  else
    for (int j = 0; j < n; j++) out[j] = (float)matrix_value(matrix, start + j * matrix->column_stride);
}

/* Shuffled rows are cache misses, so a loop over them fetches a few ahead. */
typedef struct {
  uintptr_t data, row_bytes, bytes;
  const int64_t *index;
  int ahead, end;
} row_fetcher;

INLINE void fetch_row(const row_fetcher *fetcher, int row) {
  if (row >= fetcher->end) return;
  uintptr_t start = fetcher->data + (uintptr_t)fetcher->index[row] * fetcher->row_bytes;
  for (uintptr_t at = 0; at + 1 < fetcher->bytes; at += CACHE_LINE) prefetch_to_l2(start + at);
  prefetch_to_l2(start + fetcher->bytes - 1);
}

/* Fetches the first rows. The loop is then to fetch `ahead` rows past the one that it reads. */
INLINE row_fetcher start_fetching(const aux_matrix *matrix, int columns, aux_selection selection, aux_span rows) {
  enum { LINES_AHEAD = 160, FETCHED_COLUMNS = 1536 }; /* the hardware takes over in a very long row */
  if (!selection.index || !matrix->data || matrix->indptr || matrix->column_stride != 1) return (row_fetcher){0};
  const int size = matrix->doubles ? 8 : 4, bytes = aux_min(columns, FETCHED_COLUMNS) * size;
  const row_fetcher fetcher = {(uintptr_t)matrix->data, (uintptr_t)(matrix->row_stride * size), (uintptr_t)bytes,
                               selection.index + selection.first, 1 + LINES_AHEAD / (bytes / CACHE_LINE + 4), rows.end};
  for (int row = rows.begin + 1; row < aux_min(rows.begin + fetcher.ahead, rows.end); row++) fetch_row(&fetcher, row);
  return fetcher;
}

static bool gather_lists(const aux_model *model, const aux_matrix *matrix, aux_selection selection, aux_span rows,
                         const aux_lists *lists) {
  bool finite = true;
  for (int row = rows.begin; row < rows.end; row++) {
    int64_t source = aux_selected(selection, row), end = csr_integer(matrix, matrix->indptr, source + 1);
    int at = lists->begin[row] = row * aux_padded(matrix->longest_row);
    for (int64_t e = csr_integer(matrix, matrix->indptr, source); e < end; e++) {
      int j = lists->index[at] = (int)csr_integer(matrix, matrix->indices, e);
      float value = lists->value[at] = cell(model->transform, j, matrix_value(matrix, e));
      finite &= fabsf(value) <= FLT_MAX;
      at += value != 0;
    }
    lists->end[row] = at;
  }
  return finite;
}

/* ONE_VECTOR says that a row is plain floats and fits in a vector, which rids it of every inner loop. */
INLINE bool gather_dense(const bool ONE_VECTOR, const aux_model *model, const aux_matrix *matrix,
                         aux_selection selection, aux_span rows, aux_block dense) {
  const aux_matrix source = *matrix;
  const int n = ONE_VECTOR ? aux_max(1, aux_min(LANES, model->layers[0].inputs)) : model->layers[0].inputs;
  const bool plain = ONE_VECTOR || is_plain_floats(matrix, model->transform);
  const row_fetcher fetcher = start_fetching(&source, plain ? n : model->n_columns, selection, rows);
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++) {
    fetch_row(&fetcher, row + fetcher.ahead);
    int64_t at = aux_selected(selection, row);
    float *out = aux_row(dense, row);
    if (!plain) gather_row(matrix, model->transform, at, n, out);
    broken |= copy_checked(plain ? (const float *)source.data + at * source.row_stride : out, n, out);
  }
  return vsum(vfloat(broken != 0)) == 0;
}

/* Returns whether every input is finite. */
static bool gather(const aux_model *model, const aux_matrix *matrix, aux_selection selection, aux_span rows,
                   const aux_batch *batch) {
  if (!batch->dense.data) return gather_lists(model, matrix, selection, rows, &batch->lists);
  if (is_plain_floats(matrix, model->transform) && model->layers[0].inputs <= LANES)
    return gather_dense(true, model, matrix, selection, rows, batch->dense);
  return gather_dense(false, model, matrix, selection, rows, batch->dense);
}
