/* Reads rows of a CSR matrix, as lists or as dense rows. */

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
  if (aux_keeps_zeros(transform)) memset(out, 0, (size_t)n * sizeof *out);
  else
    for (int j = 0; j < n; j++) out[j] = transformed(transform, j, 0);
  for (int64_t e = begin; e < end; e++) {
    int j = (int)csr_integer(matrix, matrix->indices, e);
    out[j] = cell(transform, j, matrix_value(matrix, e));
  }
}

/* Shuffled rows are cache misses, and so are their offsets, which must come first. */
INLINE void fetch_csr_rows_after(const aux_matrix *matrix, aux_selection selection, int row, int end) {
  enum { ROWS_AHEAD = 3, FETCHED_ENTRIES = 256 }; /* the hardware takes over in a longer row */
  const int index_size = matrix->wide_indices ? 8 : 4, value_size = aux_cell_bytes(matrix);
  if (!selection.index || row + ROWS_AHEAD >= end) return;
  if (row + 2 * ROWS_AHEAD < end)
    __builtin_prefetch((const char *)matrix->indptr + aux_selected(selection, row + 2 * ROWS_AHEAD) * index_size);
  const int64_t source = aux_selected(selection, row + ROWS_AHEAD), first = csr_integer(matrix, matrix->indptr, source);
  const int count = aux_min(FETCHED_ENTRIES, (int)(csr_integer(matrix, matrix->indptr, source + 1) - first));
  aux_prefetch_bytes((const char *)matrix->indices + first * index_size, count * index_size);
  aux_prefetch_bytes((const char *)matrix->data + first * value_size, count * value_size);
}

/* Lists the non-zeros of the matrix's row `row`, and returns their number. Sets bits of `broken` if any is not finite.
 * The transform must keep zeros. */
INLINE int list_csr_row(const aux_matrix *matrix, const aux_transform *transform, int64_t row, int32_t *restrict index,
                        float *restrict value, ivec *broken) {
  const int64_t first = csr_integer(matrix, matrix->indptr, row);
  const int count = (int)(csr_integer(matrix, matrix->indptr, row + 1) - first);
  for (int e = 0; e < count; e++) index[e] = (int32_t)csr_integer(matrix, matrix->indices, first + e);
  if (transform)
    for (int e = 0; e < count; e++) value[e] = transformed(transform, index[e], matrix_value(matrix, first + e));
  else
    for (int e = 0; e < count; e++) value[e] = (float)matrix_value(matrix, first + e);
  int kept = 0;
  for (int e = 0; e < count; e += LANES) {
    *broken |= store_checked(value + e, vkeep(vlanes() < count - e, vload(value + e)));
    kept += vcompress(vload(value + e), vload_int(index + e), value + kept, index + kept);
  }
  return kept;
}

static bool gather_lists(const aux_model *model, const aux_matrix *shared, aux_selection selection, aux_span rows,
                         const aux_lists *lists) {
  const aux_matrix matrix = *shared;
  const aux_transform fields = model->transform ? *model->transform : (aux_transform){0};
  ivec broken = {0};
  for (int row = rows.begin; row < rows.end; row++) {
    fetch_csr_rows_after(&matrix, selection, row, rows.end);
    const int begin = lists->begin[row] = row * aux_padded(matrix.longest_row);
    lists->end[row] = begin + list_csr_row(&matrix, model->transform ? &fields : NULL, aux_selected(selection, row),
                                           lists->index + begin, lists->value + begin, &broken);
  }
  return !vany(broken);
}
