/* What the Cython passes and predict.c share with the kernels. Not a public interface.
 *
 * A kernel does a range of rows or units on the calling thread. No result depends on how the ranges are cut. */
#ifndef AUX_ENGINE_H
#define AUX_ENGINE_H

#include <stdbool.h>

#include "auxcore.h"

enum {
  AUX_CACHE_LINE = 64,    /* bytes */
  AUX_UNIT_BLOCK = 64,    /* units that the dense backward pass handles at once */
  AUX_CACHED_WEIGHTS = 1 << 17, /* a layer with no more than this stays in cache */
  AUX_THIN_UNITS = 4,     /* a layer with no more than this takes the thin tile */
  AUX_PROBED_ROWS = 4,    /* of a batch, whose non-zeros choose the tile */
  AUX_ROWS_ABREAST = 4,   /* of the caller's matrix, that are read at once */
  AUX_MAX_DEPTH_BLOCKS = 64,
  AUX_MOST_FORESEEN_STEPS = 31,
  AUX_BAND_ROWS = 128,
  AUX_LONGEST_BAND = 2 * AUX_BAND_ROWS, /* of dense input, in the sparse backward pass */
  AUX_SWEEP_CELLS = 1 << 19 /* units x rows that the sparse backward pass lists at once */
};

typedef enum { AUX_TILES_AUTO, AUX_TILES_DENSE, AUX_TILES_SPARSE } aux_tiles;
typedef enum { AUX_STORE_GRADIENT, AUX_SGD, AUX_ADAM, AUX_ADADELTA } aux_optimizer;
enum { AUX_OPTIMIZERS = AUX_ADADELTA + 1 };
typedef enum {
  AUX_SQUARED,
  AUX_HUBER,
  AUX_QUANTILE,
  AUX_SOFTMAX_ENTROPY,
  AUX_BINARY_ENTROPY,
  AUX_POISSON
} aux_loss_kind;

typedef struct { int begin, end; } aux_span;

/* Rows of floats, each zero-padded to AUX_PAD. */
typedef struct { float *data; ptrdiff_t stride; } aux_block;

/* List r holds the entries begin[r] to end[r], in order of index. */
typedef struct { int32_t *begin, *end, *index; float *value; } aux_lists;

/* A layer's input: lists of non-zeros by row where dense.data is NULL. */
typedef struct { aux_block dense; aux_lists lists; } aux_batch;

typedef enum {
  AUX_FLOAT32, AUX_FLOAT64,
  AUX_BOOL, AUX_INT8, AUX_UINT8, AUX_INT16, AUX_UINT16, AUX_INT32, AUX_UINT32, AUX_INT64, AUX_UINT64
} aux_cell_type;

/* The caller's data: strided, or CSR with sorted, distinct indices where indptr is set. */
typedef struct {
  const void *data, *indices, *indptr;
  ptrdiff_t row_stride, column_stride; /* in elements */
  aux_cell_type cells; /* CSR has floats or doubles only */
  bool wide_indices;
  int longest_row; /* entries, for CSR */
} aux_matrix;

/* Batch row b is the matrix's row index[first + b], or first + b without an index. */
typedef struct { const int64_t *index; int64_t first; } aux_selection;

/* Which random numbers a pass uses. */
typedef struct {
  bool random;         /* false: expected activations */
  bool sampling;       /* the stream: sampling or training */
  bool shared_by_rows; /* every row gets row 0's numbers */
  int mean_dropout_at; /* the position whose dropout is replaced by its mean, or -1 */
  uint64_t seed, step;
  uint32_t first_row;
  /* With more than one, a block holds that many samples of each row in turn, and starts at first_sample. */
  uint32_t samples, first_sample;
  const float *levels; /* factors on u, at [position * AUX_MAX_STACK + place in the stack]; may be NULL */
} aux_draw;

/* Position 0 is the input and position l + 1 is layer l. */
typedef struct {
  const aux_layer *layer;
  int position;
  bool raw; /* leave the scores as they are */
  aux_tiles tiles;
  const aux_draw *draw;
  aux_batch input;
  aux_span only_inputs; /* if not empty: just their share of the scores, of dense input. The last bring the biases. */
  aux_block output;
  aux_block slope; /* d output / d score; data may be NULL */
} aux_forward;

/* One step's constants. Adam's bias corrections are folded into rate and epsilon.
 * AUX_STORE_GRADIENT leaves the weights alone and puts the gradient in the state, or with `adds` adds it there. */
typedef struct {
  aux_optimizer kind;
  float rate, keep; /* keep = 1 - decoupled decay */
  float beta1, beta2, epsilon;
  float mix; /* how far the averaged weights move toward the weights */
  bool nesterov, adds;
} aux_update;

/* A run of steps whose batches are known beforehand: see foreseen.h. */
typedef struct {
  uint32_t *uses; /* for each input, a bit for each step that reads it, and one for the run's end; may be NULL */
  const aux_update *updates;
  int steps;
} aux_foreseen;

typedef struct {
  int inputs, units, rows;
  bool by_unit;
  float density; /* of the input, from aux_density */
  aux_tiles tiles;
  float *weights;
  float *average;   /* laid out like the weights, or NULL */
  float *state;     /* panels like the weights', but each row holds its slots side by side */
  /* With neither of these, every row is updated at every step. */
  int32_t *missed;       /* [panel][input]: postponed steps; may be NULL */
  aux_foreseen foreseen; /* for lists only */
  const aux_update *update; /* with either, it lies among those of the run's other steps */
  aux_batch input;
  aux_block delta;       /* d loss / d score */
  aux_block input_delta; /* arrives as the slope of the layer below and leaves as its delta; data may be NULL */
  const float *relu_gain; /* if not NULL, the slope is this where the input is positive, and else 0; none is stored,
                           * and input_delta is the input's own memory */
  /* With several groups of panels, each leaves its share of the input's gradient here, for `finish_deltas`. */
  int groups;
  aux_block shares; /* group g's rows start at g * rows */
  /* Marginalized dropout, where variance_ratio is not NULL. */
  const float *variance_ratio, *row_weight;
  double *variance_loss; /* per input, added to; weighted like the rows' losses */
} aux_backward;

typedef struct {
  aux_loss_kind kind;
  int outputs;
  bool has_slope; /* the scores are activated, and `delta` arrives as their slope */
  float smoothing;
  const float *parameter; /* per output: Huber's delta or the quantile */
  const void *labels;     /* class numbers, or NULL to read `targets`, where NaN cells are left out */
  int label_bytes;        /* 1, 2, 4 or 8 */
  aux_matrix targets;
  const aux_transform *transform;
} aux_loss;

typedef struct {
  const char *name;
  bool (*gather)(const aux_model *, const aux_matrix *, aux_selection, aux_span rows, const aux_batch *);
  void (*corrupt_input)(const aux_noise_stack *, int units, const aux_draw *, aux_span rows, const aux_batch *);
  void (*forward)(const aux_forward *, aux_span rows, aux_span units, float *scratch);
  void (*partial_scores)(const aux_forward *, aux_span rows, aux_span inputs, aux_block by_unit);
  void (*add_scores)(const aux_forward *, aux_span rows, aux_block shares, int groups, int group_rows);
  void (*activate)(const aux_forward *, aux_span rows, aux_span units);
  aux_batch (*activate_samples)(const aux_forward *, const aux_layer *reader, aux_block scores, const int64_t *source,
                                int rows, float *scratch);
  void (*softmax)(aux_block, int rows, int units);
  void (*output_variance)(const aux_layer *, const float *ratio, aux_block input, int rows, aux_block variance);
  void (*loss)(const aux_loss *, aux_selection, aux_span rows, aux_block scores, const float *row_weight,
               aux_block delta, double *row_loss, float *scratch);
  int (*count_nonzeros)(aux_block, aux_span rows, aux_span units); /* of the first AUX_PROBED_ROWS of them */
  void (*backward)(const aux_backward *, aux_span inputs, aux_span units, float *scratch);
  void (*finish_deltas)(const aux_backward *, aux_span inputs);
  void (*catch_up)(const aux_backward *, aux_span inputs, aux_span units, bool all);
  void (*foresee)(const aux_backward *, aux_span inputs);
  void (*go_to_first_uses)(const aux_backward *, aux_span inputs, aux_span units);
  void (*apply_gradients)(const aux_backward *, aux_span rows, aux_span units, aux_block gradients, int count);
  void (*limit_norms)(const aux_backward *, aux_span units, float max_norm);
  float (*largest_weight)(const float *, size_t count);
  void (*philox)(uint32_t counter[4], uint64_t key);
} aux_kernels;

/* The tables that this CPU can run, best first; NULL past the last. */
const aux_kernels *aux_kernels_at(int rank);

/* Denormals make long runs crawl. Each worker flushes them to zero for the length of a call. */
uint64_t aux_flush_denormals(void);
void aux_restore_denormals(uint64_t saved);

/* One thread's view of the threads that share a pass. */
typedef struct aux_team {
  int index, size;
  void *first_workspace; /* in a prediction, member 0's, which holds the activations of all */
  void (*wait)(const struct aux_team *);
  void *slots; /* wait's own state */
} aux_team;

/* A prediction in full generality. Sample s of batch row b goes to out[s * sample_stride + b * outputs]. */
typedef struct {
  const aux_kernels *kernels;
  const aux_model *model;
  aux_tiles tiles;
  aux_matrix input;
  aux_draw draw; /* sample s uses step + s */
  int samples;
  int block_rows; /* room for samples side by side, where that is more than the rows; at most aux_chunk_rows */
  bool raw;
  float *out, *variance;
  ptrdiff_t sample_stride;
  const aux_team *team; /* if not NULL, its members share the panels of a single sample */
} aux_request;

int aux_chunk_rows(const aux_request *);
size_t aux_run_size(const aux_request *, int rows);
/* Rows selection.first onward, at most aux_chunk_rows of them, to the start of out and variance. */
aux_status aux_run(const aux_request *, aux_selection, int rows, void *workspace);

static inline int aux_min(int a, int b) { return a < b ? a : b; }
static inline int aux_max(int a, int b) { return a > b ? a : b; }
static inline int aux_padded(int n) { return (n + AUX_PAD - 1) & -AUX_PAD; }
/* An odd number of cache lines, so that a column of a block spreads over all cache sets. */
static inline ptrdiff_t aux_stride(int n) { return aux_padded(n) | AUX_PAD; }
static inline int aux_panel_width(int units, int first) { return aux_min(AUX_PANEL, aux_padded(units) - first); }
static inline size_t aux_panel_offset(int inputs, int first) { return (size_t)(inputs + 1) * (size_t)first; }
/* The panel at `first`, from row `row` on. */
static inline aux_block aux_panel_rows(const aux_layer *layer, int first, int row) {
  const ptrdiff_t width = aux_panel_width(layer->units, first);
  return (aux_block){(float *)layer->weights + aux_panel_offset(layer->inputs, first) + row * width, width};
}
/* Weights stored by unit form one narrow panel too, with other rows. The update treats all rows alike. */
static inline int aux_bias_row(int inputs, int units, bool by_unit) {
  return by_unit ? units * (aux_padded(inputs) / AUX_PAD) : inputs;
}
static inline bool aux_streams_weights(int inputs, int units) {
  return (size_t)inputs * (size_t)units > AUX_CACHED_WEIGHTS;
}
static inline int aux_state_slots(aux_optimizer kind) { return kind >= AUX_ADAM ? 2 : 1; }
static inline float *aux_row(aux_block block, int row) { return block.data + row * block.stride; }
static inline aux_block aux_rows_from(aux_block block, int row) {
  return block.data ? (aux_block){aux_row(block, row), block.stride} : block;
}
static inline int aux_cell_bytes(const aux_matrix *matrix) {
  static const uint8_t bytes[] = {4, 8, 1, 1, 1, 2, 2, 4, 4, 8, 8};
  return bytes[matrix->cells];
}
/* Whether a row's cells lie side by side. */
static inline bool aux_has_runs(const aux_matrix *matrix) { return !matrix->indptr && matrix->column_stride == 1; }
static inline int64_t aux_selected(aux_selection selection, int row) {
  return selection.index ? selection.index[selection.first + row] : selection.first + row;
}

/* Part `part` of `parts` nearly equal ranges of `count` items, cut at multiples of `grain`. */
static inline aux_span aux_share(int count, int grain, int part, int parts) {
  if (parts == 1) return (aux_span){0, count};
  int64_t grains = (count + grain - 1) / grain;
  return (aux_span){aux_min(count, (int)(grains * part / parts) * grain),
                    aux_min(count, (int)(grains * (part + 1) / parts) * grain)};
}

/* The part that has item `item`, where the grain is 1. */
static inline int aux_part_of(int item, int count, int parts) { return (parts * (item + 1) - 1) / count; }

static inline float aux_density(int nonzeros, int rows, int units) {
  return (float)nonzeros / ((float)aux_min(rows, AUX_PROBED_ROWS) * (float)units);
}

/* For the only reader of floats that another core writes: stores to each cache line what it holds. Otherwise both cores
 * would keep a copy, and the writer's next store would wait for this one's to be withdrawn. */
static inline void aux_take_lines(float *start, int count) {
  for (int at = 0; at < count; at += AUX_PAD) *(volatile float *)(start + at) = *(volatile float *)(start + at);
}

/* To the second cache. Unless a function that only prefetches is inlined, GCC drops its calls. */
static inline __attribute__((always_inline)) void aux_prefetch_bytes(const void *start, ptrdiff_t count) {
  const uintptr_t end = (uintptr_t)start + (uintptr_t)count;
  for (uintptr_t at = (uintptr_t)start & -(uintptr_t)AUX_CACHE_LINE; at < end; at += AUX_CACHE_LINE)
    __builtin_prefetch((const void *)at, 0, 2);
}

static inline int aux_sweep_inputs(int rows) {
  return aux_max(AUX_PAD, aux_min(1024, AUX_SWEEP_CELLS / aux_padded(rows)) & -AUX_PAD);
}

/* Scratch, in floats. Pages that sparse data does not reach are never touched. */
static inline size_t aux_forward_scratch(int rows, int listed_inputs) {
  const size_t inputs = (size_t)aux_padded(listed_inputs), lists = (size_t)rows * AUX_MAX_DEPTH_BLOCKS;
  const size_t entries = (size_t)rows * inputs + (AUX_MAX_DEPTH_BLOCKS + 1) * AUX_PAD;
  return 2 * (lists + entries) + 4 * inputs;
}
static inline size_t aux_loss_scratch(int outputs) { return AUX_ROWS_ABREAST * (size_t)aux_padded(outputs); }
/* Enough for any shorter batch too, which sweeps more inputs at once. */
static inline size_t aux_backward_scratch(int rows) {
  size_t sweep = (size_t)aux_sweep_inputs(1), padded = (size_t)aux_padded(rows);
  size_t cells = AUX_SWEEP_CELLS + AUX_PAD * sweep + AUX_PAD * padded;
  cells = cells < sweep * padded ? cells : sweep * padded;
  size_t lists = 2 * cells / AUX_BAND_ROWS / AUX_PAD * AUX_PAD + sweep + 2 * AUX_PAD;
  return 3 * (cells + AUX_PAD) + 2 * lists + sweep * (2 + AUX_PANEL) +
         padded * (size_t)(AUX_UNIT_BLOCK + aux_stride(AUX_UNIT_BLOCK)) + AUX_LONGEST_BAND * AUX_PAD +
         (size_t)aux_min(rows, AUX_LONGEST_BAND) * AUX_PANEL;
}

static inline bool aux_keeps_zeros(const aux_transform *transform) { return !transform || transform->keeps_zeros; }
static inline bool aux_reads_as_lists(const aux_matrix *matrix, const aux_transform *transform) {
  return matrix->indptr && aux_keeps_zeros(transform);
}

/* Whether CSR rows can reach the first layer as lists: the noise too must leave zeros alone. */
static inline bool aux_input_stays_sparse(const aux_model *model, const aux_matrix *input, bool random) {
  bool sparse = aux_reads_as_lists(input, model->transform);
  for (int i = 0; i < model->input_noise.count; i++) {
    aux_noise_kind kind = model->input_noise.noises[i].kind;
    sparse &= kind == AUX_DROPOUT || (kind != AUX_KICK && !random);
  }
  return sparse;
}

/* Floats that aux_input_batch lays out. */
static inline size_t aux_input_size(const aux_model *model, const aux_matrix *input, bool random, int rows) {
  if (!aux_input_stays_sparse(model, input, random)) return (size_t)rows * aux_stride(model->layers[0].inputs);
  return 2 * (aux_padded(rows) + (size_t)rows * aux_padded(input->longest_row));
}

static inline aux_batch aux_input_batch(const aux_model *model, const aux_matrix *input, bool random, int rows,
                                        float *memory) {
  if (!aux_input_stays_sparse(model, input, random))
    return (aux_batch){.dense = {memory, aux_stride(model->layers[0].inputs)}};
  int32_t *begin = (int32_t *)memory, *end = begin + aux_padded(rows), *index = end + aux_padded(rows);
  return (aux_batch){.lists = {begin, end, index, (float *)index + (size_t)rows * aux_padded(input->longest_row)}};
}

#endif
