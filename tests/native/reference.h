/* The same mathematics in plain double loops. Only the random numbers come from a kernel, the portable one, which the
 * Python tests hold against a Philox of their own. So every instruction set must also draw the portable one's noise. */
#include "problem.h"

static const aux_kernels *portable_kernels(void) {
  int rank = 0;
  while (aux_kernels_at(rank + 1)) rank++;
  return aux_kernels_at(rank);
}

/* Each cell's r, or for dropout whether it is kept: a block of constants through an identity layer with just that noise. */
static double *draws(const aux_noise *noise, aux_draw draw, int position, int place, int rows, int units) {
  aux_noise noises[AUX_MAX_STACK];
  EACH(i, place) noises[i] = (aux_noise){.kind = AUX_UNIFORM, .weight = per_unit(units, 0, 0)};
  noises[place] = (aux_noise){.kind = noise->kind, .weight = per_unit(units, 1, 1), .rate = noise->rate};
  aux_layer layer = {.units = units, .activation = AUX_IDENTITY, .noise = {place + 1, noises}};
  aux_block block = {NEW(float, rows * aux_stride(units)), aux_stride(units)};
  EACH(row, rows) EACH(j, units) aux_row(block, row)[j] = noise->kind == AUX_DROPOUT;
  draw.levels = NULL;
  portable_kernels()->activate(&(aux_forward){.layer = &layer, .position = position, .draw = &draw, .output = block},
                               (aux_span){0, rows}, (aux_span){0, units});
  return from_block(block, rows, units);
}

static double activation(aux_activation kind, double z, double *slope) {
  double s = 1 / (1 + exp(-z));
  switch (kind) {
  case AUX_RELU: return *slope = z > 0, fmax(z, 0);
  case AUX_SIGMOID: return *slope = s * (1 - s), s;
  case AUX_TANH: return *slope = 1 - tanh(z) * tanh(z), tanh(z);
  case AUX_SILU: return *slope = s + z * s * (1 - s), z * s;
  case AUX_EXP: return *slope = exp(z);
  default: return *slope = 1, z;
  }
}

static double kick(const aux_noise_stack *stack, const aux_draw *draw, int position, int place, int unit) {
  return (double)stack->noises[place].weight[unit] * draw->levels[position * AUX_MAX_STACK + place];
}

static double expected_activation(const aux_layer *layer, const aux_draw *draw, int position, int place, int unit, double z) {
  double slope;
  if (place == layer->noise.count) return activation(layer->activation, z, &slope);
  double still = expected_activation(layer, draw, position, place + 1, unit, z);
  if (layer->noise.noises[place].kind != AUX_KICK) return still;
  double kicked = expected_activation(layer, draw, position, place + 1, unit, z + kick(&layer->noise, draw, position, place, unit));
  return still + layer->noise.noises[place].rate[unit] * (kicked - still);
}

static void add_noise(const aux_noise_stack *stack, const aux_draw *draw, int position, int place, int rows, int units,
                      double *values, double *slopes) {
  const aux_noise *noise = &stack->noises[place];
  bool drawn = draw->random && !(noise->kind == AUX_DROPOUT && position == draw->mean_dropout_at);
  double *r = drawn ? draws(noise, *draw, position, place, rows, units) : NULL;
  EACH(i, rows * units) {
    int j = i % units;
    if (noise->kind == AUX_DROPOUT) {
      double gain = r ? r[i] * noise->weight[j] : noise->mean_gain ? noise->mean_gain[j] : 1;
      values[i] *= gain;
      if (slopes) slopes[i] *= gain;
    } else if (r || (noise->kind == AUX_KICK && position == 0)) {
      values[i] += (r ? r[i] : noise->rate[j]) * kick(stack, draw, position, place, j);
    }
  }
}

/* Entry l of `values` is layer l's input. */
typedef struct { double *values[MAX_LAYERS + 1], *slopes[MAX_LAYERS], *scores; } trace;

static trace reference_forward(const problem *p, double *const *weights, const aux_draw *draw, int rows) {
  trace t = {0};
  int inputs = p->layers[0].inputs;
  t.values[0] = NEW(double, rows * inputs);
  EACH(row, rows) EACH(j, inputs) t.values[0][row * inputs + j] = p->x[aux_selected(p->selection, row) * inputs + j];
  EACH(place, p->model.input_noise.count) add_noise(&p->model.input_noise, draw, 0, place, rows, inputs, t.values[0], NULL);
  EACH(l, p->model.n_layers) {
    const aux_layer *layer = &p->layers[l];
    int m = layer->inputs, n = layer->units;
    double *z = t.scores = NEW(double, rows * n), *h = t.values[l + 1] = NEW(double, rows * n);
    t.slopes[l] = NEW(double, rows * n);
    EACH(row, rows) EACH(i, m + 1) EACH(j, n) z[row * n + j] += (i < m ? t.values[l][row * m + i] : 1) * weights[l][i * n + j];
    EACH(place, layer->noise.count)
      if (layer->noise.noises[place].kind != AUX_DROPOUT) add_noise(&layer->noise, draw, l + 1, place, rows, n, z, NULL);
    EACH(i, rows * n)
      h[i] = draw->random ? activation(layer->activation, z[i], &t.slopes[l][i]) : expected_activation(layer, draw, l + 1, 0, i % n, z[i]);
    EACH(place, layer->noise.count)
      if (layer->noise.noises[place].kind == AUX_DROPOUT) add_noise(&layer->noise, draw, l + 1, place, rows, n, h, t.slopes[l]);
    for (int row = 0; layer->activation == AUX_SOFTMAX && row < rows; row++) {
      double sum = 0;
      EACH(j, n) sum += exp(z[row * n + j]);
      EACH(j, n) h[row * n + j] = exp(z[row * n + j]) / sum;
    }
  }
  return t;
}

static double *reference_variance(const problem *p, const trace *t, int rows) {
  int l = p->model.n_layers - 1, m = p->layers[l].inputs, n = p->layers[l].units;
  double *variance = NEW(double, rows * n);
  EACH(row, rows) EACH(i, m) EACH(j, n) {
    double term = t->values[l][row * m + i] * p->weights[l][i * n + j];
    variance[row * n + j] += p->model.variance_ratio[i] * term * term;
  }
  return variance;
}

/* `mass` is the sum of the row's targets. */
static double cell_loss(const aux_loss *loss, int j, double z, double y, double slope, double t, double mass, double *delta) {
  double e = y - t, a = loss->parameter[j];
  switch (loss->kind) {
  case AUX_SQUARED: return *delta = 2 * e * slope, e * e;
  case AUX_HUBER: return *delta = fmin(fmax(e, -a), a) * slope, fabs(e) < a ? e * e / 2 : a * (fabs(e) - a / 2);
  case AUX_QUANTILE: return *delta = (e > 0 ? 1 - a : -a) * slope, fmax(-a * e, (1 - a) * e);
  case AUX_POISSON: return *delta = e, e + (t > 0 ? t * (log(t) - z) : 0);
  case AUX_BINARY_ENTROPY: t += loss->smoothing * (0.5 - t); return *delta = y - t, log1p(exp(z)) - t * z;
  default: t += loss->smoothing * (mass / loss->outputs - t); return *delta = y * mass - t, -t * log(y);
  }
}

/* Returns the weighted loss and fills in each layer's gradient. */
static double reference_gradient(const problem *p, double *const *weights, const aux_draw *draw, int rows, double **gradient) {
  trace t = reference_forward(p, weights, draw, rows);
  int last = p->model.n_layers - 1, outputs = p->loss.outputs;
  double total = 0, *delta = NEW(double, rows * outputs);
  EACH(row, rows) {
    double *targets = p->targets + aux_selected(p->selection, row) * outputs, mass = 0;
    EACH(j, outputs) mass += targets[j];
    EACH(j, outputs) {
      int i = row * outputs + j;
      if (isnan(targets[j])) continue;
      total += p->row_weight[row] * cell_loss(&p->loss, j, t.scores[i], t.values[last + 1][i], t.slopes[last][i], targets[j], mass, &delta[i]);
      delta[i] *= p->row_weight[row];
    }
  }
  for (int l = last; l >= 0; l--) {
    int m = p->layers[l].inputs, n = p->layers[l].units;
    double *back = NEW(double, rows * m), *g = gradient[l] = NEW(double, (m + 1) * n);
    EACH(row, rows) {
      EACH(j, n) g[m * n + j] += delta[row * n + j];
      EACH(i, m) {
        double h = t.values[l][row * m + i], sum = 0;
        double c = p->marginalize && l == last ? (double)p->row_weight[row] * p->model.variance_ratio[i] : 0;
        EACH(j, n) {
          double w = weights[l][i * n + j], d = delta[row * n + j], spread = c * h * w;
          total += spread * h * w, g[i * n + j] += h * (d + 2 * spread), sum += w * (d + 2 * spread);
        }
        if (l) back[row * m + i] = sum * t.slopes[l - 1][row * m + i];
      }
    }
    delta = back;
  }
  return total;
}

/* `state` has two slots a weight. */
static void reference_update(const problem *p, aux_update update, int l, const double *gradient, double *weights,
                             double *state, double *average) {
  const aux_update *u = &update;
  int m = p->layers[l].inputs, n = p->layers[l].units;
  EACH(i, (m + 1) * n) {
    double g = gradient[i], *s = state + 2 * i, step;
    if (u->kind == AUX_SGD) {
      s[0] = u->beta1 * s[0] + g, step = u->nesterov ? g + u->beta1 * s[0] : s[0];
    } else if (u->kind == AUX_ADAM) {
      s[0] += (1 - u->beta1) * (g - s[0]), s[1] += (1 - u->beta2) * (g * g - s[1]);
      step = s[0] / (sqrt(s[1]) + u->epsilon);
    } else {
      s[0] += (1 - u->beta1) * (g * g - s[0]);
      step = g * sqrt((s[1] + u->epsilon) / (s[0] + u->epsilon));
      s[1] += (1 - u->beta1) * (step * step - s[1]);
    }
    weights[i] = (i < m * n ? u->keep : 1) * weights[i] - u->rate * step;
  }
  for (int j = 0; p->max_norm > 0 && j < n; j++) {
    double square = 0;
    EACH(i, m) square += weights[i * n + j] * weights[i * n + j];
    EACH(i, m) weights[i * n + j] /= fmax(1, sqrt(square) / p->max_norm);
  }
  EACH(i, (m + 1) * n) average[i] = (average[i] + weights[i]) / 2;
}
