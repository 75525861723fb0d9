/* The serial layer loop over a chunk of rows. Python's threads and exported C programs both call it. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "engine.h"

enum { ALIGNMENT = 64, MAX_CHUNK_ROWS = 264, MAX_CHUNK_CELLS = 1 << 22 };

static float *aligned(void *memory) { return (float *)((char *)memory + (-(uintptr_t)memory & (ALIGNMENT - 1))); }

static int widest_layer(const aux_model *model) {
  int widest = 0;
  for (int l = 0; l < model->n_layers; l++) widest = aux_max(widest, model->layers[l].units);
  return widest;
}

/* The longest dense row that any layer reads or writes. */
static int widest_dense_row(const aux_request *request) {
  const aux_model *model = request->model;
  bool sparse = aux_input_stays_sparse(model, &request->input, request->draw.random);
  return aux_max(widest_layer(model), sparse ? 0 : model->layers[0].inputs);
}

/* Small weights stay in cache, and then the activations should too. Large ones are best shared by many rows. */
int aux_chunk_rows(const aux_request *request) {
  size_t weights = 0;
  for (int l = 0; l < request->model->n_layers; l++)
    weights += (size_t)request->model->layers[l].inputs * (size_t)request->model->layers[l].units;
  int longest = aux_max(widest_dense_row(request), request->input.longest_row);
  return aux_max(1, aux_min(weights > AUX_CACHED_WEIGHTS ? MAX_CHUNK_ROWS : 96, MAX_CHUNK_CELLS / longest));
}

static size_t block_size(const aux_request *request, int rows) {
  return (size_t)rows * (size_t)aux_stride(widest_layer(request->model));
}

/* Two blocks take turns; sampling keeps the scores below the first noise in a third. */
static size_t block_count(const aux_request *request) { return request->samples > 1 ? 3 : 2; }

size_t aux_run_size(const aux_request *request, int rows) {
  rows = aux_max(rows, request->block_rows);
  size_t floats = aux_input_size(request->model, &request->input, request->draw.random, rows) +
                  block_count(request) * block_size(request, rows) +
                  aux_forward_scratch(rows, widest_dense_row(request));
  return floats * sizeof(float) + ALIGNMENT;
}

/* Moves a block's rows to their places among the samples. Returns whether all values are finite. */
static bool copy_out(const aux_request *request, const aux_draw *draw, aux_block from, int rows, int units, float *to) {
  int finite = 1;
  for (int row = 0, sample = (int)draw->first_sample; row < rows; row++) {
    for (int unit = 0; unit < units; unit++) {
      float value = to[sample * request->sample_stride + unit] = aux_row(from, row)[unit];
      finite &= fabsf(value) <= FLT_MAX;
    }
    if (++sample == request->samples) sample = 0, to += units;
  }
  return finite;
}

/* The layer whose scores are the same in every sample, or -1 if the input is noisy already. */
static int last_shared_layer(const aux_request *request) {
  const aux_model *model = request->model;
  if (request->samples <= 1 || model->input_noise.count) return -1;
  for (int l = 0; l + 1 < model->n_layers; l++)
    if (model->layers[l].noise.count) return l;
  return -1;
}

typedef struct {
  const aux_request *request;
  aux_batch input; /* of first_layer */
  int first_layer;
  float *blocks, *scratch;
  size_t block_size;
  aux_draw draw;
} run_state;

static aux_forward layer_pass(const run_state *run, int l) {
  const aux_layer *layer = &run->request->model->layers[l];
  aux_batch below = {.dense = {run->blocks + (size_t)(1 - l % 2) * run->block_size, aux_stride(layer->inputs)}};
  return (aux_forward){.layer = layer, .position = l + 1, .tiles = run->request->tiles, .draw = &run->draw,
                       .input = l > run->first_layer ? below : run->input,
                       .output = {run->blocks + (size_t)(l % 2) * run->block_size, aux_stride(layer->units)}};
}

/* The layers up to `last`, which may be left as raw scores. */
static void run_layers(const run_state *run, int last, bool raw, int rows) {
  const aux_team *team = run->request->team;
  for (int l = run->first_layer; l <= last; l++) {
    aux_forward pass = layer_pass(run, l);
    pass.raw = raw && l == last;
    aux_span units = aux_share(pass.layer->units, AUX_PANEL, team ? team->index : 0, team ? team->size : 1);
    run->request->kernels->forward(&pass, (aux_span){0, rows}, units, run->scratch);
    if (team) team->wait(team);
  }
}

static bool read_input(const run_state *run, aux_selection selection, int rows) {
  const aux_request *request = run->request;
  const aux_model *model = request->model;
  aux_span all = {0, rows};
  if (!request->kernels->gather(model, &request->input, selection, all, &run->input)) return false;
  request->kernels->corrupt_input(&model->input_noise, model->layers[0].inputs, &run->draw, all, &run->input);
  return true;
}

/* From here on, the layer after l is the first. */
static void resume_from_scores(run_state *run, int l, const int64_t *source, int rows) {
  const aux_forward pass = layer_pass(run, l);
  const aux_block scores = {run->blocks + 2 * run->block_size, pass.output.stride};
  run->input = run->request->kernels->activate_samples(&pass, pass.layer + 1, scores, source, rows, run->scratch);
  run->first_layer = l + 1;
}

static bool write_output(const run_state *run, int rows, size_t first_row) {
  const aux_request *request = run->request;
  aux_forward pass = layer_pass(run, request->model->n_layers - 1);
  int units = pass.layer->units;
  size_t at = first_row * (size_t)units;
  if (pass.layer->activation == AUX_SOFTMAX && !request->raw) request->kernels->softmax(pass.output, rows, units);
  if (!copy_out(request, &run->draw, pass.output, rows, units, request->out + at)) return false;
  if (!request->variance) return true;
  request->kernels->output_variance(pass.layer, request->model->variance_ratio, pass.input.dense, rows, pass.output);
  return copy_out(request, &run->draw, pass.output, rows, units, request->variance + at);
}

/* A row's samples go through the layers side by side: they have the same zeros, so they use the same weights. */
aux_status aux_run(const aux_request *request, aux_selection selection, int count, void *workspace) {
  const aux_model *model = request->model;
  const aux_team *team = request->team;
  const int room = aux_max(count, request->block_rows), samples = request->samples, last = model->n_layers - 1;
  float *memory = aligned(workspace);
  size_t input_size = aux_input_size(model, &request->input, request->draw.random, room);
  run_state run = {.request = request,
                   .input = aux_input_batch(model, &request->input, request->draw.random, room, memory),
                   .blocks = (team ? aligned(team->first_workspace) : memory) + input_size,
                   .scratch = memory + input_size + block_count(request) * block_size(request, room),
                   .block_size = block_size(request, room),
                   .draw = request->draw};
  int shared = last_shared_layer(request);
  if (shared >= 0) {
    if (!read_input(&run, selection, count)) return AUX_INPUT_NOT_FINITE;
    run_layers(&run, shared, true, count);
    aux_block scores = layer_pass(&run, shared).output;
    memcpy(run.blocks + 2 * run.block_size, scores.data, (size_t)(count * scores.stride) * sizeof(float));
  }
  run.draw.samples = (uint32_t)samples;
  for (int64_t done = 0, total = (int64_t)count * samples; done < total; done += room) {
    int rows = total - done < room ? (int)(total - done) : room, row = (int)(done / samples);
    run.draw.first_row = request->draw.first_row + (uint32_t)(selection.first + row);
    run.draw.first_sample = (uint32_t)(done % samples);
    int64_t source[MAX_CHUNK_ROWS];
    for (int i = 0; samples > 1 && i < rows; i++) {
      int own_row = (int)((done + i) / samples);
      source[i] = shared >= 0 ? own_row : aux_selected(selection, own_row);
    }
    if (shared >= 0) resume_from_scores(&run, shared, source, rows);
    else if (!read_input(&run, samples > 1 ? (aux_selection){source, 0} : selection, rows)) return AUX_INPUT_NOT_FINITE;
    run_layers(&run, last, request->raw, rows);
    if (team && team->index > 0) break;
    if (!write_output(&run, rows, (size_t)row)) return AUX_OUTPUT_NOT_FINITE;
  }
  return AUX_OK;
}

/* The public functions: the loop above, a chunk at a time, and then the outputs' scaling. */

static aux_request plain_request(const aux_model *model, const void *x, bool doubles) {
  const aux_cell_type cells = doubles ? AUX_FLOAT64 : AUX_FLOAT32;
  return (aux_request){.kernels = aux_kernels_at(0), .model = model, .samples = 1,
                       .draw = {.mean_dropout_at = -1, .levels = model->noise_levels},
                       .input = {.data = x, .row_stride = model->n_columns, .column_stride = 1, .cells = cells}};
}

static size_t output_count(const aux_model *model) { return (size_t)model->layers[model->n_layers - 1].units; }

static int rows_at_once(const aux_request *request, size_t rows) {
  int chunk = aux_chunk_rows(request);
  return rows < (size_t)chunk ? aux_max(1, (int)rows) : chunk;
}

/* Outputs and variances that are to be doubles wait as floats, at the start of the workspace. */
static size_t staging_size(const aux_model *model, int rows) {
  return 2 * (size_t)rows * output_count(model) * sizeof(float) + ALIGNMENT;
}

static size_t chunk_size(const aux_request *request, int rows) {
  return staging_size(request->model, rows) + aux_run_size(request, rows);
}

size_t aux_workspace_size(const aux_model *model, size_t rows) {
  aux_request request = plain_request(model, NULL, false);
  request.samples = 2;
  return chunk_size(&request, rows_at_once(&request, rows));
}

/* `to` may be `from`. Returns whether all values are finite. */
static bool scale_outputs(const aux_model *model, const float *from, int rows, bool variances, bool doubles, void *to) {
  bool is_linear = model->layers[model->n_layers - 1].activation == AUX_IDENTITY;
  const double *scale = variances && !is_linear ? NULL : model->output_scale;
  if (!doubles && !scale) return true;
  size_t outputs = output_count(model), at = 0;
  bool finite = true;
  for (int row = 0; row < rows; row++)
    for (size_t k = 0; k < outputs; k++, at++) {
      double value = from[at];
      if (scale) value = variances ? value * scale[k] * scale[k] : value * scale[k] + model->output_shift[k];
      finite &= fabs(value) <= (doubles ? DBL_MAX : FLT_MAX);
      if (doubles) ((double *)to)[at] = value;
      else ((float *)to)[at] = (float)value;
    }
  return finite;
}

/* `out` and `variance` have the input's type. Only floats are sampled. */
static aux_status run_rows(aux_request *request, size_t rows, char *out, char *variance, char *workspace, size_t size) {
  const aux_model *model = request->model;
  int chunk = rows_at_once(request, rows);
  while (chunk > 0 && chunk_size(request, chunk) > size) chunk /= 2;
  if (chunk == 0) return AUX_WORKSPACE_TOO_SMALL;
  bool doubles = request->input.cells == AUX_FLOAT64;
  size_t outputs = output_count(model), row_bytes = outputs * (doubles ? sizeof(double) : sizeof(float));
  float *staging = aligned(workspace);
  request->sample_stride = (ptrdiff_t)(rows * outputs);
  aux_status status = AUX_OK;
  for (size_t first = 0; first < rows && status == AUX_OK; first += (size_t)chunk) {
    int count = rows - first < (size_t)chunk ? (int)(rows - first) : chunk;
    void *values = out + first * row_bytes, *variances = variance ? variance + first * row_bytes : NULL;
    request->out = doubles ? staging : values;
    request->variance = doubles && variance ? staging + (size_t)chunk * outputs : variances;
    uint64_t mode = aux_flush_denormals();
    status = aux_run(request, (aux_selection){NULL, (int64_t)first}, count, workspace + staging_size(model, chunk));
    aux_restore_denormals(mode);
    if (status != AUX_OK) break;
    bool finite = !variance || scale_outputs(model, request->variance, count, true, doubles, variances);
    for (size_t sample = 0; sample < (size_t)request->samples; sample++)
      finite &= scale_outputs(model, request->out + sample * rows * outputs, count, false, doubles,
                              (char *)values + sample * rows * row_bytes);
    if (!finite) status = AUX_OUTPUT_NOT_FINITE;
  }
  return status;
}

aux_status aux_predict(const aux_model *model, const float *x, size_t rows, float *out, float *variance,
                       void *workspace, size_t workspace_size) {
  aux_request request = plain_request(model, x, false);
  return run_rows(&request, rows, (char *)out, (char *)variance, workspace, workspace_size);
}

aux_status aux_predict_double(const aux_model *model, const double *x, size_t rows, double *out, double *variance,
                              void *workspace, size_t workspace_size) {
  aux_request request = plain_request(model, x, true);
  return run_rows(&request, rows, (char *)out, (char *)variance, workspace, workspace_size);
}

aux_status aux_sample(const aux_model *model, const float *x, size_t rows, int samples, uint64_t seed, float *out,
                      void *workspace, size_t workspace_size) {
  aux_request request = plain_request(model, x, false);
  request.samples = aux_max(0, samples);
  request.draw.random = request.draw.sampling = true, request.draw.seed = seed;
  return run_rows(&request, rows, (char *)out, NULL, workspace, workspace_size);
}
