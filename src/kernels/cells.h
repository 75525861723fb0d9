/* Single cells of the caller's matrix, and the column transform. */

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

INLINE float cell(const aux_transform *transform, ptrdiff_t j, double x) {
  return transform ? transformed(transform, j, x) : (float)x;
}
