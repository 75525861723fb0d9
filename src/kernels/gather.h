/* Reads rows of the caller's matrix through the column transform. */

INLINE double matrix_value(const aux_matrix *matrix, ptrdiff_t at) {
  return matrix->doubles ? ((const double *)matrix->data)[at] : ((const float *)matrix->data)[at];
}

INLINE int64_t csr_integer(const aux_matrix *matrix, const void *array, int64_t at) {
  return matrix->wide_indices ? ((const int64_t *)array)[at] : ((const int32_t *)array)[at];
}

/* Infinities stay infinite, so that the caller finds them. */
INLINE float transformed(const aux_transform *transform, int j, double x) {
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

/* Two plain loops over a short buffer, which compilers vectorise. */
static void transform_row(const aux_matrix *matrix, const aux_transform *transform, ptrdiff_t start, int n,
                          float *restrict out) {
  enum { PIECE = 256 };
  const aux_transform fields = *transform;
  for (int first = 0; first < n; first += PIECE) {
    double x[PIECE];
    int count = aux_min(PIECE, n - first);
    if (fields.source)
      for (int j = 0; j < count; j++)
        x[j] = matrix_value(matrix, start + fields.source[first + j] * matrix->column_stride);
    else
      for (int j = 0; j < count; j++) x[j] = matrix_value(matrix, start + (first + j) * matrix->column_stride);
    for (int j = 0; j < count; j++) out[first + j] = transformed(&fields, first + j, x[j]);
  }
}

INLINE bool is_plain_floats(const aux_matrix *matrix, const aux_transform *transform) {
  return !matrix->indptr && !transform && !matrix->doubles && matrix->column_stride == 1;
}

/* Copies n floats and pads them. Returns a mask that is set somewhere if any is not finite. */
INLINE ivec copy_checked(const float *from, int n, float *to) {
  ivec broken = {0};
  for (int j = 0; j < aux_padded(n); j += LANES) {
    vec x = j + LANES <= n ? vload(from + j) : j < n ? vload_first(from + j, n - j) : vsplat(0);
    broken |= ~(vabs(x) <= FLT_MAX);
    vstore(to + j, x + 0.0f); /* masking by multiplication leaves -0, which the listing would not skip */
  }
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

/* Shuffled rows are cache misses; the hardware takes over after a row's first lines. */
INLINE void prefetch_row(const aux_matrix *matrix, int64_t row, int columns) {
  if (matrix->indptr) return;
  ptrdiff_t size = matrix->doubles ? 8 : 4;
  uintptr_t start = (uintptr_t)matrix->data + (uintptr_t)(row * matrix->row_stride * size), line = start & -CACHE_LINE;
  for (uintptr_t end = start + (uintptr_t)(aux_min(columns, 256) * size); line < end; line += CACHE_LINE)
    prefetch_to_l2(line);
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

/* Returns whether every input is finite. */
static bool gather(const aux_model *model, const aux_matrix *matrix, aux_selection selection, aux_span rows,
                   const aux_batch *batch) {
  if (!batch->dense.data) return gather_lists(model, matrix, selection, rows, &batch->lists);
  const aux_matrix source = *matrix;
  const aux_block dense = batch->dense;
  const int n = model->layers[0].inputs;
  const bool plain = is_plain_floats(matrix, model->transform);
  ivec broken = {0};
  const int ahead = model->n_columns > 256 ? 2 : 12;
  for (int row = rows.begin, fetched = row + 1; row < rows.end; row++) {
    for (; selection.index && fetched < aux_min(row + ahead, rows.end); fetched++)
      prefetch_row(&source, aux_selected(selection, fetched), model->n_columns);
    int64_t at = aux_selected(selection, row);
    float *out = aux_row(dense, row);
    if (!plain) gather_row(matrix, model->transform, at, n, out);
    broken |= copy_checked(plain ? (const float *)source.data + at * source.row_stride : out, n, out);
  }
  return vsum(vfloat(broken)) == 0;
}
