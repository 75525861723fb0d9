/* A seeded random network, batch and optimizer, with sizes on both sides of the kernels' block sizes. */
#include "support.h"

enum { MAX_LAYERS = 3, STEPS = 4, SAMPLES = 3 };

typedef struct {
  int rows, short_rows; /* the last step takes a short batch in the same buffers */
  aux_layer layers[MAX_LAYERS];
  aux_model model;
  double *weights[MAX_LAYERS]; /* (inputs + 1) x units, the bias last */
  double *x, *targets;         /* by row of the matrix, after any transform */
  aux_matrix input;
  aux_selection selection;
  aux_loss loss;
  float *row_weight;
  aux_draw draw;
  aux_update update;
  bool marginalize, postpones, foresees, stores_first, infers_slopes, in_groups;
  float max_norm;
} problem;

static float *per_unit(int units, double low, double high) {
  float *values = NEW(float, aux_padded(units));
  EACH(j, units) values[j] = (float)uniform(low, high);
  return values;
}

static aux_noise_stack random_stack(int units) {
  static const aux_noise_kind kinds[] = {AUX_DROPOUT, AUX_DROPOUT, AUX_DROPOUT, AUX_KICK, AUX_GAUSSIAN, AUX_UNIFORM};
  int count = below(3);
  aux_noise *noises = NEW(aux_noise, count);
  EACH(place, count) {
    aux_noise *noise = &noises[place];
    noise->kind = PICK(kinds);
    noise->weight = noise->kind == AUX_DROPOUT ? per_unit(units, 1, 2) : per_unit(units, 0, 0.5);
    if (noise->kind <= AUX_KICK) noise->rate = per_unit(units, 0, 0.7);
    if (noise->kind == AUX_DROPOUT && below(2)) noise->mean_gain = per_unit(units, 0.5, 1);
  }
  return (aux_noise_stack){count, noises};
}

/* Returns the value as that type holds it. */
static double put(void *array, aux_cell_type type, int at, double value) {
  switch (type) {
  case AUX_FLOAT32: return ((float *)array)[at] = (float)value;
  case AUX_BOOL: return (((uint8_t *)array)[at] = (uint8_t)fabs(value)) != 0;
  case AUX_INT8: return ((int8_t *)array)[at] = (int8_t)value;
  case AUX_UINT8: return ((uint8_t *)array)[at] = (uint8_t)fabs(value);
  case AUX_INT16: return ((int16_t *)array)[at] = (int16_t)value;
  case AUX_UINT16: return ((uint16_t *)array)[at] = (uint16_t)fabs(value);
  case AUX_INT32: return ((int32_t *)array)[at] = (int32_t)value;
  case AUX_UINT32: return ((uint32_t *)array)[at] = (uint32_t)fabs(value);
  case AUX_INT64: return (double)(((int64_t *)array)[at] = (int64_t)value);
  case AUX_UINT64: return (double)(((uint64_t *)array)[at] = (uint64_t)fabs(value));
  default: return ((double *)array)[at] = value;
  }
}

static void put_index(void *array, bool wide, int at, int value) {
  if (wide) ((int64_t *)array)[at] = value;
  else ((int32_t *)array)[at] = value;
}

/* By rows, by columns or as CSR; in either precision, or as integers, to which `cells` are then rounded. */
static aux_matrix in_random_layout(double *cells, int rows, int columns) {
  aux_matrix matrix = {.cells = below(2) ? AUX_FLOAT64 : AUX_FLOAT32, .row_stride = columns, .column_stride = 1};
  int layout = below(5), entries = 0;
  bool as_integers = layout < 3 && below(3) == 0;
  EACH(i, rows * columns) as_integers &= !isnan(cells[i]);
  if (as_integers) matrix.cells = (aux_cell_type)(AUX_BOOL + below(AUX_UINT64 - AUX_BOOL + 1));
  const int size = aux_cell_bytes(&matrix);
  if (layout < 3) {
    if (layout == 0) matrix.row_stride = 1, matrix.column_stride = rows;
    void *data = NEW(char, rows * columns * size);
    EACH(row, rows) EACH(j, columns) {
      double *cell = cells + row * columns + j;
      *cell = put(data, matrix.cells, (int)(row * matrix.row_stride + j * matrix.column_stride), *cell);
    }
    matrix.data = data;
    return matrix;
  }
  bool wide = layout == 4;
  EACH(i, rows * columns) entries += cells[i] != 0;
  void *data = NEW(char, entries * size), *indices = NEW(int32_t, entries << wide), *indptr = NEW(int32_t, (rows + 1) << wide);
  int at = 0, longest = 1;
  EACH(row, rows) {
    int begin = at;
    EACH(j, columns)
      if (cells[row * columns + j] != 0) put(data, matrix.cells, at, cells[row * columns + j]), put_index(indices, wide, at++, j);
    put_index(indptr, wide, row + 1, at);
    longest = aux_max(longest, at - begin);
  }
  return (aux_matrix){.data = data, .indices = indices, .indptr = indptr, .cells = matrix.cells, .wide_indices = wide,
                      .longest_row = longest};
}

/* Kind 0 only scales and clips, 1 also shifts, and 2 also picks columns and marks matches. */
static aux_transform *random_transform(int kind, int columns, int inputs) {
  aux_transform *transform = NEW(aux_transform, 1);
  double *shift = NEW(double, inputs), *scale = NEW(double, inputs);
  float *low = NEW(float, inputs), *high = NEW(float, inputs), *fill = NEW(float, inputs);
  int32_t *source = kind == 2 ? NEW(int32_t, inputs) : NULL, *indicator = NEW(int32_t, inputs);
  EACH(j, inputs) {
    if (source) source[j] = below(columns), indicator[j] = below(4) == 0;
    shift[j] = kind && !indicator[j] ? uniform(-1, 1) : 0, scale[j] = uniform(0.5, 2);
    low[j] = (float)uniform(-2, -1), high[j] = (float)uniform(1, 2), fill[j] = (float)uniform(-1, 1);
  }
  *transform = (aux_transform){.source = source, .shift = shift, .scale = scale, .low = low, .high = high, .fill = fill,
                               .indicator = indicator, .keeps_zeros = kind == 0};
  return transform;
}

static double input_value(const aux_transform *t, const double *row, int j) {
  if (!t) return row[j];
  double x = row[t->source ? t->source[j] : j];
  if (isnan(x)) return t->fill[j];
  return t->indicator[j] ? x == t->shift[j] : fmin(fmax((x - t->shift[j]) * t->scale[j], t->low[j]), t->high[j]);
}

static void add_inputs(problem *p, int rows) {
  static const double densities[] = {0.02, 0.3, 1};
  int inputs = p->layers[0].inputs, kind = below(6), columns = kind == 2 ? 1 + below(20) : inputs;
  const aux_transform *transform = kind < 3 ? random_transform(kind, columns, inputs) : NULL;
  double *cells = NEW(double, rows * columns), density = PICK(densities);
  EACH(i, rows * columns)
    if (uniform(0, 1) < density) cells[i] = transform && below(20) == 0 ? NAN : (float)uniform(-2, 2);
  p->model.n_columns = columns, p->model.transform = transform, p->input = in_random_layout(cells, rows, columns);
  p->x = NEW(double, rows * inputs);
  EACH(row, rows) EACH(j, inputs) p->x[row * inputs + j] = input_value(transform, cells + row * columns, j);
}

static void add_targets(problem *p, int rows) {
  int outputs = p->loss.outputs;
  bool softmax = p->loss.kind == AUX_SOFTMAX_ENTROPY;
  p->targets = NEW(double, rows * outputs);
  p->loss.parameter = per_unit(outputs, 0.1, 0.9);
  p->loss.smoothing = softmax || p->loss.kind == AUX_BINARY_ENTROPY ? 0.125f * (float)below(2) : 0;
  if (softmax && below(2)) {
    int32_t *labels = NEW(int32_t, rows);
    EACH(row, rows) labels[row] = below(outputs), p->targets[row * outputs + labels[row]] = 1;
    p->loss.labels = labels, p->loss.label_bytes = sizeof *labels;
    return;
  }
  EACH(i, rows * outputs)
    p->targets[i] = !softmax && !p->marginalize && below(10) == 0 ? NAN : (float)(below(2) * uniform(0, softmax ? 2.0 / outputs : 1));
  p->loss.targets = in_random_layout(p->targets, rows, outputs);
}

/* The first layer becomes one whose samples are drawn as lists. */
static void leave_few_units_on(problem *p) {
  aux_layer *layer = p->layers;
  aux_noise *dropout = NEW(aux_noise, 1);
  *dropout = (aux_noise){.kind = AUX_DROPOUT, .weight = per_unit(layer->units, 1, 2), .rate = per_unit(layer->units, 0, 0.1)};
  EACH(j, layer->units) p->weights[0][layer->inputs * layer->units + j] = j % 3 == 2 ? 1 : -8;
  layer->weights = to_panels(p->weights[0], layer);
  layer->activation = AUX_RELU, layer->noise = (aux_noise_stack){1, dropout}, p->model.input_noise.count = 0;
}

static problem *random_problem(int seed) {
  static const int widths[] = {1, 2, 3, 5, 15, 16, 17, 33, 64, 65, 129, 170}, row_counts[] = {1, 2, 7, 8, 17, 33, 70};
  static const aux_activation hidden[] = {AUX_RELU, AUX_RELU, AUX_IDENTITY, AUX_SIGMOID, AUX_TANH, AUX_SILU};
  static const aux_activation output_of[] = {AUX_IDENTITY, AUX_TANH, AUX_IDENTITY, AUX_SOFTMAX, AUX_SIGMOID, AUX_EXP};
  random_state = (uint64_t)seed * 0x9E3779B97F4A7C15u;
  problem *p = NEW(problem, 1);
  int n = 1 + below(MAX_LAYERS), width[MAX_LAYERS + 1];
  EACH(l, n + 1) width[l] = PICK(widths);
  p->rows = PICK(row_counts), p->short_rows = 1 + below(p->rows);
  /* A tall batch whose short successor sweeps more inputs at once; weights too large for the cache; a wide layer. */
  if (seed == 0) n = 1, width[0] = 1030, width[1] = 5, p->rows = 144, p->short_rows = 129;
  if (seed == 1) n = 2, width[0] = 3, width[1] = 1030, width[2] = 131, p->rows = 9, p->short_rows = 5;
  if (seed == 2) n = 1, width[0] = 1030, width[1] = 131, p->rows = 9, p->short_rows = 5;
  /* Batches that the sparse backward pass cuts into bands; one so tall that it sweeps the fewest inputs at once. */
  if (seed % 13 == 3) p->rows = 2 * AUX_BAND_ROWS + 1 + below(200), p->short_rows = 1 + below(p->rows);
  if (seed == 4) n = 2, width[0] = 2, width[1] = 17, width[2] = 5, p->rows = AUX_SWEEP_CELLS / AUX_PAD + 3, p->short_rows = 257;
  /* Deltas worth packing, with a short last band and a narrow last panel; lists cut into the most blocks. */
  if (seed == 5) n = 2, width[0] = 3, width[1] = 170, width[2] = 209, p->rows = 257, p->short_rows = 256;
  if (seed == 6) n = 1, width[0] = 48 * AUX_MAX_DEPTH_BLOCKS, width[1] = 17, p->rows = 3, p->short_rows = 1;
  if (seed == 7) n = 2, width[0] = 3, width[1] = 258, width[2] = 513, p->rows = 2, p->short_rows = 1;

  p->loss.kind = (aux_loss_kind)(seed % 6), p->loss.outputs = width[n];
  p->marginalize = p->loss.kind == AUX_SQUARED && n > 1 && below(3);
  EACH(l, n) {
    p->weights[l] = NEW(double, (width[l] + 1) * width[l + 1]);
    EACH(i, (width[l] + 1) * width[l + 1]) p->weights[l][i] = (float)(uniform(-1, 1) / sqrt(width[l]));
    p->layers[l] = (aux_layer){.inputs = width[l], .units = width[l + 1], .by_unit = l && width[l + 1] <= AUX_THIN_UNITS && seed % 5,
                               .activation = l + 1 < n ? PICK(hidden) : output_of[p->loss.kind]};
    p->layers[l].weights = to_panels(p->weights[l], &p->layers[l]);
    if (l + 1 < n) p->layers[l].noise = random_stack(width[l + 1]);
  }
  p->model = (aux_model){.n_layers = n, .layers = p->layers, .input_noise = random_stack(width[0])};
  if (seed == 7) leave_few_units_on(p);
  if (n > 1) p->model.variance_ratio = per_unit(width[n - 1], 0, 1);
  add_inputs(p, p->rows);
  add_targets(p, p->rows);

  int64_t *index = NEW(int64_t, p->rows);
  p->row_weight = NEW(float, p->rows);
  EACH(row, p->rows) index[row] = below(p->rows), p->row_weight[row] = (float)(uniform(0, 2) / p->rows);
  p->selection.index = below(2) ? index : NULL;
  p->draw = (aux_draw){.random = true, .mean_dropout_at = p->marginalize ? n - 1 : -1, .seed = random_state,
                       .step = (uint64_t)seed << 31, .levels = per_unit((n + 1) * AUX_MAX_STACK, 0.5, 1)};
  /* A large epsilon keeps Adam from magnifying the rounding of gradients that are nearly zero. */
  p->update = (aux_update){.kind = (aux_optimizer)((seed / 6 + seed % 6 + 1) % 4), .rate = 0.01f, .keep = below(2) ? 1 : 0.99f,
                           .beta1 = 0.9f, .beta2 = 0.99f, .epsilon = 0.01f, .mix = 0.5f, .nesterov = below(2)};
  p->postpones = p->update.kind != AUX_STORE_GRADIENT && (seed == 2 || below(2)), p->infers_slopes = below(4);
  p->foresees = seed % 3 != 2;
  p->stores_first = p->update.kind != AUX_STORE_GRADIENT && !p->postpones && below(2);
  p->max_norm = p->postpones ? 0 : 0.6f * (float)below(2);
  p->in_groups = seed == 1 || below(2);
  p->loss.has_slope = p->loss.kind < AUX_SOFTMAX_ENTROPY && (p->layers[n - 1].activation != AUX_IDENTITY || below(2));
  return p;
}
