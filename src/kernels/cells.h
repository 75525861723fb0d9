/* Single cells of the caller's matrix, and the column transform. */

/* Of floats or doubles. */
INLINE double matrix_value(const aux_matrix *matrix, ptrdiff_t at) {
  return matrix->cells == AUX_FLOAT64 ? ((const double *)matrix->data)[at] : ((const float *)matrix->data)[at];
}

/* Cells of a strided matrix: the j-th is element start + stride * (columns[j], or rows[j], or j without either). */
typedef struct {
  ptrdiff_t start, stride;
  const int32_t *columns;
  const int64_t *rows;
  int count;
} cell_picks;

#define COPY(type, test)                                                                           \
  do {                                                                                             \
    const type *from = (const type *)matrix->data + picks.start;                                   \
    if (picks.columns)                                                                             \
      for (int j = 0; j < picks.count; j++) to[j] = from[picks.columns[j] * picks.stride] test;    \
    else if (picks.rows)                                                                           \
      for (int j = 0; j < picks.count; j++) to[j] = from[picks.rows[j] * picks.stride] test;       \
    else if (picks.stride == 1)                                                                    \
      for (int j = 0; j < picks.count; j++) to[j] = from[j] test;                                  \
    else                                                                                           \
      for (int j = 0; j < picks.count; j++) to[j] = from[j * picks.stride] test;                   \
  } while (0)

INLINE void copy_cells(const aux_matrix *matrix, cell_picks picks, double *restrict to) {
  switch (matrix->cells) {
  case AUX_FLOAT32: COPY(float, ); break;
  case AUX_FLOAT64: COPY(double, ); break;
  case AUX_BOOL: COPY(uint8_t, != 0); break;
  case AUX_INT8: COPY(int8_t, ); break;
  case AUX_UINT8: COPY(uint8_t, ); break;
  case AUX_INT16: COPY(int16_t, ); break;
  case AUX_UINT16: COPY(uint16_t, ); break;
  case AUX_INT32: COPY(int32_t, ); break;
  case AUX_UINT32: COPY(uint32_t, ); break;
  case AUX_INT64: COPY(int64_t, ); break;
  case AUX_UINT64: COPY(uint64_t, );
  }
}
#undef COPY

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

/* Returns bits that are set only where x is not finite. */
INLINE ivec store_checked(float *to, vec x) {
  vstore(to, x + 0.0f); /* masking by multiplication leaves -0, which the listing would not skip */
  return (ivec)(x - x);
}

INLINE float cell(const aux_transform *transform, ptrdiff_t j, double x) {
  return transform ? transformed(transform, j, x) : (float)x;
}
