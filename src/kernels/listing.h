/* Measures density and lists non-zeros: by row for the forward pass, by unit for the backward. */

/* The backward pass must also visit a zero whose slope is not zero, as at tanh(0). That is marked as -0. */
INLINE vec mark_live(vec value, vec slope) { return (vec)((ivec)value | ((slope != 0) & (value == 0) & INT32_MIN)); }

INLINE vec load_marked(aux_block values, aux_block slopes, int row, int unit) {
  vec value = vload(aux_row(values, row) + unit);
  return slopes.data ? mark_live(value, vload(aux_row(slopes, row) + unit)) : value;
}

static int count_nonzeros(aux_block values, aux_span rows, aux_span units) {
  ivec count = {0};
  for (int row = rows.begin; row < aux_min(rows.begin + AUX_PROBED_ROWS, rows.end); row++)
    for (int unit = units.begin; unit < units.end; unit += LANES) count -= vload(aux_row(values, row) + unit) != 0;
  return (int)vsum(vfloat(count));
}

/* Appends list `list` at `at` and returns its end. */
INLINE int list_nonzeros(const float *values, aux_span some, const aux_lists *lists, int list, int at) {
  float *value = lists->value;
  int32_t *index = lists->index;
  lists->begin[list] = at;
  ivec units = some.begin + vlanes();
  for (int first = some.begin; first < some.end; first += LANES, units += LANES)
    at += vcompress(vload(values + first), units, value + at, index + at);
  return lists->end[list] = at;
}

/* Appends a copy of list `source` as list `list`, at `at`. */
INLINE void copy_list(const aux_lists *from, int source, const aux_lists *to, int list, int at) {
  const int begin = from->begin[source], count = from->end[source] - begin;
  memcpy(to->index + at, from->index + begin, (size_t)count * sizeof *to->index);
  memcpy(to->value + at, from->value + begin, (size_t)count * sizeof *to->value);
  to->begin[list] = at, to->end[list] = at + count;
}

/* Lays out `count` lists with room for `entries`, and moves `scratch` past them. */
static aux_lists take_lists(float **scratch, int count, size_t entries) {
  int32_t *begin = (int32_t *)*scratch, *end = begin + aux_padded(count), *index = end + aux_padded(count);
  float *value = (float *)index + entries + AUX_PAD;
  *scratch = value + entries + AUX_PAD;
  return (aux_lists){begin, end, index, value};
}

/* The first entry of a list whose index is at least `index`. */
INLINE int find_entry(const aux_lists *lists, int list, int index) {
  int at = lists->begin[list];
  for (int left = lists->end[list] - at; left > 0; left /= 2)
    at += (lists->index[at + left / 2] < index) * (left - left / 2);
  return at;
}

static void list_dense_by_unit(aux_block values, aux_block slopes, int rows, aux_span units, const aux_lists *by_unit,
                               int at, float *scratch) {
  aux_block marked = {scratch, LANES}, columns = {scratch + LANES * aux_padded(rows), aux_padded(rows)};
  for (int first = units.begin; first < units.end; first += LANES) {
    for (int row = 0; row < rows; row++) {
      prefetch_to_l2((uintptr_t)(aux_row(values, row) + first) + 2 * AUX_CACHE_LINE);
      if (slopes.data) prefetch_to_l2((uintptr_t)(aux_row(slopes, row) + first) + 2 * AUX_CACHE_LINE);
      vstore(aux_row(marked, row), load_marked(values, slopes, row, first));
    }
    transpose(marked.data, LANES, rows, LANES, columns);
    for (int i = 0; i < aux_min(LANES, units.end - first); i++)
      at = list_nonzeros(aux_row(columns, i), (aux_span){0, rows}, by_unit, first + i - units.begin, at);
  }
}

/* A counting sort of the rows' entries that fall in `units`. */
static void list_sparse_by_unit(const aux_lists *by_row, int rows, aux_span units, const aux_lists *by_unit,
                                float *scratch) {
  int count = units.end - units.begin, *first = (int32_t *)scratch, *last = first + rows;
  memset(by_unit->end, 0, (size_t)count * sizeof *by_unit->end);
  for (int row = 0; row < rows; row++) {
    int e = first[row] = find_entry(by_row, row, units.begin);
    for (const int end = by_row->end[row]; e < end && by_row->index[e] < units.end; e++)
      by_unit->end[by_row->index[e] - units.begin]++;
    last[row] = e;
  }
  for (int i = 0, at = 0; i < count; i++) {
    by_unit->begin[i] = at, at += by_unit->end[i];
    by_unit->end[i] = by_unit->begin[i];
  }
  for (int row = 0; row < rows; row++)
    for (int e = first[row]; e < last[row]; e++) {
      int at = by_unit->end[by_row->index[e] - units.begin]++;
      by_unit->index[at] = row, by_unit->value[at] = by_row->value[e];
    }
}
