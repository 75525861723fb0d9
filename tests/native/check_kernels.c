/* Drives every kernel table that this CPU runs, with each tile, against the double reference. It needs no Python, so
 * it also runs under sanitizers and emulators: see check.sh. Work is cut into ranges as a team of threads would cut it. */
#include "reference.h"

#define TOLERANCE 3e-5

/* What the reference makes of a problem. `result` is the gradient, or the change in the weights after all steps. */
typedef struct {
  double *prediction, *variance, *samples[SAMPLES];
  double losses[STEPS], *result[MAX_LAYERS], *average[MAX_LAYERS];
} answers;

static int size_of(const aux_layer *layer) { return (layer->inputs + 1) * layer->units; }
static int rows_at(const problem *p, int step) { return step + 1 < STEPS ? p->rows : p->short_rows; }

static aux_draw draw_at(const problem *p, int step, bool random, bool sampling) {
  aux_draw draw = p->draw;
  draw.step += (uint64_t)step, draw.random = random, draw.sampling = sampling;
  return draw;
}

static aux_update update_at(const problem *p, int step) {
  aux_update update = p->update;
  update.rate *= (float)(step + 1) / 2;
  return update;
}

static double *minus(double *values, const double *start, int count) {
  EACH(i, count) values[i] -= start[i];
  return values;
}

static answers solve(const problem *p) {
  answers a = {0};
  int n = p->model.n_layers;
  aux_draw draw = draw_at(p, 0, false, false);
  trace mean = reference_forward(p, p->weights, &draw, p->rows);
  a.prediction = mean.values[n], a.variance = n > 1 ? reference_variance(p, &mean, p->rows) : NULL;
  EACH(s, SAMPLES) draw = draw_at(p, s, true, true), a.samples[s] = reference_forward(p, p->weights, &draw, p->rows).values[n];

  double *weights[MAX_LAYERS], *state[MAX_LAYERS];
  EACH(l, n) {
    int size = size_of(&p->layers[l]);
    weights[l] = memcpy(NEW(double, size), p->weights[l], (size_t)size * sizeof(double));
    state[l] = NEW(double, 2 * size), a.average[l] = NEW(double, size);
  }
  bool moves = p->update.kind != AUX_STORE_GRADIENT;
  EACH(step, STEPS) {
    draw = draw_at(p, step, true, false);
    a.losses[step] = reference_gradient(p, weights, &draw, rows_at(p, step), a.result);
    EACH(l, moves ? n : 0) reference_update(p, update_at(p, step), l, a.result[l], weights[l], state[l], a.average[l]);
  }
  EACH(l, moves ? n : 0) a.result[l] = minus(weights[l], p->weights[l], size_of(&p->layers[l]));
  return a;
}

static void run_in_chunks(aux_request request, const problem *p) {
  int chunk = aux_min(p->rows, aux_chunk_rows(&request));
  char *workspace = take_dirty(aux_run_size(&request, chunk) + 1);
  for (int row = 0; row < p->rows; row += chunk) {
    aux_selection selection = {p->selection.index, row};
    expect("status", aux_run(&request, selection, aux_min(chunk, p->rows - row), workspace + 1) == AUX_OK);
    int done = aux_min(chunk, p->rows - row) * p->loss.outputs;
    request.out += done;
    if (request.variance) request.variance += done;
  }
}

static void expect_floats(const char *what, float *actual, const double *expected, int count) {
  expect_close(what, from_block((aux_block){actual, 0}, 1, count), expected, count, TOLERANCE);
}

static void check_prediction(const problem *p, const answers *a, const aux_kernels *kernels, aux_tiles tiles) {
  int cells = p->rows * p->loss.outputs;
  aux_request request = {.kernels = kernels, .model = &p->model, .tiles = tiles, .input = p->input, .samples = 1,
                         .draw = draw_at(p, 0, false, false), .out = NEW(float, cells),
                         .variance = a->variance ? NEW(float, cells) : NULL, .sample_stride = cells};
  run_in_chunks(request, p);
  expect_floats("prediction", request.out, a->prediction, cells);
  if (a->variance) expect_floats("variance", request.variance, a->variance, cells);
  request.samples = SAMPLES, request.draw = draw_at(p, 0, true, true), request.variance = NULL;
  /* Blocks as tall as the rows, ones that end amid a row's samples, and ones with room for all. */
  int block_rows[] = {0, p->rows + 1, p->rows * SAMPLES};
  EACH(i, 3) {
    request.block_rows = aux_min(block_rows[i], aux_chunk_rows(&request)), request.out = NEW(float, SAMPLES * cells);
    run_in_chunks(request, p);
    EACH(s, SAMPLES) expect_floats("sample", request.out + s * cells, a->samples[s], cells);
  }
}

/* One of two ranges, cut at a multiple of `grain`. With no grain the first range is everything. */
static aux_span half(int count, int grain, int which) {
  int cut = grain ? aux_min(count, (count / 2 + grain - 1) / grain * grain) : count;
  return which ? (aux_span){cut, count} : (aux_span){0, cut};
}

/* Buffers are sized for a full batch, as in an epoch. */
typedef struct {
  aux_layer layers[MAX_LAYERS];
  aux_forward forward[MAX_LAYERS];
  aux_backward backward[MAX_LAYERS];
  aux_update *updates; /* one for each step, and one after the last */
  float *average[MAX_LAYERS], *forward_scratch, *backward_scratch, *loss_scratch;
} workspace;

/* With this a ReLU layer need not store its slope. */
static const float *dropout_gain(const aux_layer *layer, bool marginalized) {
  float *gain = per_unit(layer->units, 1, 1);
  EACH(place, layer->noise.count) {
    const aux_noise *noise = &layer->noise.noises[place];
    const float *factor = marginalized ? noise->mean_gain : noise->weight;
    EACH(j, noise->kind == AUX_DROPOUT && factor ? layer->units : 0) gain[j] *= factor[j];
  }
  return gain;
}

static workspace *prepare(const problem *p, aux_tiles tiles) {
  workspace *w = NEW(workspace, 1);
  w->updates = NEW(aux_update, STEPS + 1);
  EACH(step, STEPS + 1) w->updates[step] = update_at(p, step);
  aux_batch input = aux_input_batch(&p->model, &p->input, true, p->rows, NEW(float, aux_input_size(&p->model, &p->input, true, p->rows)));
  int widest = input.dense.data ? p->layers[0].inputs : 0;
  EACH(l, p->model.n_layers) {
    int m = p->layers[l].inputs, n = p->layers[l].units, size = stored_size(&p->layers[l]);
    bool last = l + 1 == p->model.n_layers;
    float *weights = to_panels(p->weights[l], &p->layers[l]);
    aux_block output = {take_dirty(p->rows * aux_stride(n) * sizeof(float)), aux_stride(n)}, delta = {NEW(float, p->rows * aux_stride(n)), aux_stride(n)};
    w->layers[l] = p->layers[l], w->layers[l].weights = weights, w->average[l] = NEW(float, size);
    w->forward[l] = (aux_forward){.layer = &w->layers[l], .position = l + 1, .tiles = tiles, .input = input, .output = output,
                                  .slope = delta, .raw = last && !p->loss.has_slope};
    w->backward[l] = (aux_backward){.inputs = m, .units = n, .by_unit = p->layers[l].by_unit, .tiles = tiles, .weights = weights, .row_weight = p->row_weight,
                                    .state = NEW(float, size * aux_state_slots(p->update.kind)), .input = input, .delta = delta,
                                    .missed = !l && p->postpones ? NEW(int32_t, (m + 1) * ((n + AUX_PANEL - 1) / AUX_PANEL)) : NULL,
                                    .variance_ratio = last && p->marginalize ? p->model.variance_ratio : NULL};
    if (w->backward[l].missed && p->foresees && !input.dense.data)
      w->backward[l].foreseen = (aux_foreseen){(uint32_t *)w->backward[l].missed, w->updates, STEPS}, w->backward[l].missed = NULL;
    if (p->update.kind != AUX_STORE_GRADIENT && !p->max_norm) w->backward[l].average = w->average[l];
    if (last && !p->loss.has_slope) w->backward[l].delta = w->forward[l].slope = output;
    if (l) w->backward[l].input_delta = w->backward[l - 1].delta;
    if (l && p->in_groups && n > AUX_PANEL && !w->backward[l].variance_ratio)
      w->backward[l].groups = 2, w->backward[l].shares = (aux_block){take_dirty(2 * p->rows * aux_stride(m) * sizeof(float)), aux_stride(m)};
    if (l && p->layers[l - 1].activation == AUX_RELU && p->infers_slopes) {
      w->backward[l].relu_gain = dropout_gain(&p->layers[l - 1], l == p->draw.mean_dropout_at);
      w->forward[l - 1].slope.data = NULL;
      w->backward[l].input_delta = w->backward[l - 1].delta = input.dense;
    }
    input = (aux_batch){.dense = output}, widest = aux_max(widest, n);
  }
  w->forward_scratch = take_dirty(aux_forward_scratch(p->rows, widest) * sizeof(float));
  w->backward_scratch = take_dirty(aux_backward_scratch(p->rows) * sizeof(float));
  w->loss_scratch = take_dirty(aux_loss_scratch(p->loss.outputs) * sizeof(float));
  return w;
}

static void catch_up(workspace *w, const aux_kernels *k, int step, bool all) {
  aux_backward *pass = &w->backward[0];
  pass->update = &w->updates[step];
  EACH(part, pass->missed ? 4 : 0) k->catch_up(pass, half(pass->inputs, AUX_PAD, part / 2), half(pass->units, AUX_PANEL, part % 2), all);
}

static void check_partial_scores(aux_forward pass, const aux_kernels *k, int rows, float *scratch) {
  int units = pass.layer->units;
  aux_block shares[2] = {{NEW(float, units * rows), rows}, {NEW(float, units * rows), rows}};
  double *sums = NEW(double, rows * units);
  EACH(part, 2) {
    aux_span inputs = half(pass.layer->inputs, AUX_PAD, part);
    EACH(side, inputs.begin < inputs.end ? 2 : 0) k->partial_scores(&pass, half(rows, 1, side), inputs, shares[part]);
  }
  EACH(row, rows) EACH(j, units) EACH(part, 2) sums[row * units + j] += aux_row(shares[part], j)[row];
  pass.raw = true, pass.output.data = NEW(float, rows * pass.output.stride);
  k->forward(&pass, (aux_span){0, rows}, (aux_span){0, units}, scratch);
  expect_close("partial scores", sums, from_block(pass.output, rows, units), rows * units, TOLERANCE);
}

static void forward_in_groups(const aux_forward *pass, const aux_kernels *k, aux_span rows, float *scratch) {
  aux_block shares = {take_dirty(2 * rows.end * pass->output.stride * sizeof(float)), pass->output.stride};
  aux_forward share = *pass;
  EACH(group, 2) {
    share.raw = true, share.output.data = aux_row(shares, group * rows.end);
    share.only_inputs = aux_share(pass->layer->inputs, AUX_PANEL, group, 2);
    k->forward(&share, rows, (aux_span){0, pass->layer->units}, scratch);
  }
  k->add_scores(pass, rows, shares, 2, rows.end);
}

static void run_backward(const aux_backward *pass, const aux_kernels *k, int cut, int l, float *scratch) {
  EACH(side, 2) {
    aux_span units = pass->groups ? aux_share(pass->units, AUX_PANEL, side, 2) : half(pass->units, l ? 0 : cut * AUX_PANEL, side);
    EACH(part, 2) k->backward(pass, half(pass->inputs, cut * AUX_PAD, part), units, scratch);
  }
  EACH(part, pass->groups) k->finish_deltas(pass, half(pass->inputs, cut * AUX_PAD, part));
}

/* The gradient is added to a part that holds some values already, and another part holds their opposites. */
static void store_then_apply(const aux_backward *pass, const aux_kernels *k, int cut, int l, int size, float *scratch) {
  aux_block parts = {NEW(float, 2 * size), size};
  EACH(i, size) parts.data[i] = -(parts.data[size + i] = pass->weights[i] / 256);
  aux_backward storing = *pass;
  storing.update = &(aux_update){.kind = AUX_STORE_GRADIENT, .adds = true}, storing.state = parts.data, storing.average = NULL;
  run_backward(&storing, k, cut, l, scratch);
  int rows = aux_bias_row(pass->inputs, pass->units, pass->by_unit) + 1;
  EACH(i, 4) k->apply_gradients(pass, half(rows, cut, i / 2), half(pass->units, cut * AUX_PANEL, i % 2), parts, 2);
}

static void read_batch(const problem *p, workspace *w, const aux_kernels *k, int step, int cut) {
  aux_draw draw = draw_at(p, step, true, false);
  EACH(part, 2) {
    aux_span some = half(rows_at(p, step), cut, part);
    expect("finite input", k->gather(&p->model, &p->input, p->selection, some, &w->forward[0].input));
    k->corrupt_input(&p->model.input_noise, p->layers[0].inputs, &draw, some, &w->forward[0].input);
  }
}

static void foresee_run(const problem *p, workspace *w, const aux_kernels *k) {
  aux_backward pass = w->backward[0];
  EACH(step, STEPS) {
    read_batch(p, w, k, step, 0);
    pass.rows = rows_at(p, step), pass.update = &w->updates[step];
    EACH(part, 2) k->foresee(&pass, half(pass.inputs, AUX_PAD, part));
  }
  EACH(part, 4) k->go_to_first_uses(&pass, half(pass.inputs, AUX_PAD, part / 2), half(pass.units, AUX_PANEL, part % 2));
}

/* Returns the loss. The last step is not cut into ranges. */
static double train_step(const problem *p, workspace *w, const aux_kernels *k, int step) {
  int n = p->model.n_layers, rows = rows_at(p, step), cut = step + 1 < STEPS, hidden = p->layers[n - 1].inputs;
  aux_draw draw = draw_at(p, step, true, false);
  double *row_loss = NEW(double, rows), *variance_loss = NEW(double, aux_padded(hidden)), loss = 0;
  read_batch(p, w, k, step, cut);
  EACH(l, n) w->backward[l].rows = rows, w->backward[l].update = &w->updates[step], w->backward[l].variance_loss = variance_loss;
  catch_up(w, k, step, false);
  EACH(part, 2) {
    aux_span some = half(rows, cut, part);
    EACH(l, n) {
      w->forward[l].draw = &draw;
      if (p->in_groups && p->layers[l].inputs > AUX_PANEL && w->forward[l].input.dense.data) forward_in_groups(&w->forward[l], k, some, w->forward_scratch);
      else EACH(side, 2) k->forward(&w->forward[l], some, half(p->layers[l].units, cut * AUX_PANEL, side), w->forward_scratch);
    }
    if (part == 1 && p->layers[n - 1].by_unit) check_partial_scores(w->forward[n - 1], k, rows, w->forward_scratch);
    k->loss(&p->loss, p->selection, some, w->forward[n - 1].output, p->row_weight, w->forward[n - 1].slope, row_loss, w->loss_scratch);
  }
  for (int l = n - 1; l >= 0; l--) {
    aux_backward pass = w->backward[l];
    const aux_span all_rows = {0, rows}, all_inputs = {0, pass.inputs};
    if (pass.input.dense.data)
      pass.density = aux_density(k->count_nonzeros(pass.input.dense, all_rows, all_inputs), rows, pass.inputs);
    if (p->stores_first) store_then_apply(&pass, k, cut, l, stored_size(&p->layers[l]), w->backward_scratch);
    else run_backward(&pass, k, cut, l, w->backward_scratch);
    pass.average = w->average[l];
    EACH(side, p->max_norm && p->update.kind != AUX_STORE_GRADIENT ? 2 : 0)
      k->limit_norms(&pass, half(pass.units, cut * AUX_PANEL, side), p->max_norm);
  }
  EACH(row, rows) loss += row_loss[row];
  EACH(i, hidden) loss += variance_loss[i];
  return loss;
}

static void check_training(const problem *p, const answers *a, const aux_kernels *kernels, aux_tiles tiles) {
  workspace *w = prepare(p, tiles);
  double losses[STEPS];
  if (w->backward[0].foreseen.uses) foresee_run(p, w, kernels);
  EACH(step, STEPS) losses[step] = train_step(p, w, kernels, step);
  catch_up(w, kernels, STEPS, true);
  expect_close("loss", losses, a->losses, STEPS, TOLERANCE);
  EACH(l, p->model.n_layers) {
    int size = size_of(&p->layers[l]);
    if (p->update.kind == AUX_STORE_GRADIENT) {
      expect_close("gradient", from_panels(w->backward[l].state, &p->layers[l]), a->result[l], size, TOLERANCE);
      continue;
    }
    expect_close("change", minus(from_panels(w->backward[l].weights, &p->layers[l]), p->weights[l], size), a->result[l], size, 10 * TOLERANCE);
    expect_close("average", from_panels(w->average[l], &p->layers[l]), a->average[l], size, TOLERANCE);
  }
}

static void check_philox(const aux_kernels *kernels) {
  uint32_t counter[4] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
  kernels->philox(counter, 0x299f31d0a4093822);
  snprintf(context, sizeof context, "%s", kernels->name);
  expect("Philox's known answer", !memcmp(counter, (uint32_t[]){0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}, sizeof counter));
}

static void check_denormals(void) {
  volatile float tiny = 0x1p-126f, flushed, kept;
  uint64_t mode = aux_flush_denormals();
  flushed = tiny * 0.5f;
  aux_restore_denormals(mode);
  kept = tiny * 0.5f;
  expect("the floating-point mode is restored", kept > 0);
  if (aux_kernels_at(1)) expect("denormals are flushed", flushed == 0);
}

int main(int argc, char **argv) {
  int problems = argc > 1 ? atoi(argv[1]) : 100;
  check_denormals();
  for (int rank = 0; aux_kernels_at(rank); rank++) check_philox(aux_kernels_at(rank)), printf("%s\n", aux_kernels_at(rank)->name);
  EACH(seed, problems) {
    problem *p = random_problem(seed);
    answers a = solve(p);
    int kept = taken_count;
    for (int rank = 0; aux_kernels_at(rank); rank++)
      for (aux_tiles tiles = AUX_TILES_AUTO; tiles <= AUX_TILES_SPARSE; tiles++) {
        snprintf(context, sizeof context, "problem %d, %s, tiles %d", seed, aux_kernels_at(rank)->name, tiles);
        check_prediction(p, &a, aux_kernels_at(rank), tiles);
        check_training(p, &a, aux_kernels_at(rank), tiles);
        release_down_to(kept);
      }
    release_down_to(0);
  }
  printf("%ld of %ld comparisons failed\n", failures, comparisons);
  return failures > 0;
}
