/* Memory, random numbers and comparisons for the kernel check. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#endif

#include "engine.h"

#define EACH(i, n) for (int i = 0; i < (n); i++)
#define NEW(type, count) ((type *)take((size_t)(count) * sizeof(type)))
#define PICK(choices) (choices)[below((int)(sizeof(choices) / sizeof *(choices)))]

static void *taken[4096];
static int taken_count;

/* Zeroed heap memory of exactly this size, so that a sanitizer sees one byte too many. */
static void *take(size_t bytes) {
  void *memory;
  if (taken_count == sizeof taken / sizeof *taken || posix_memalign(&memory, 64, bytes ? bytes : 1)) abort();
  return taken[taken_count++] = memset(memory, 0, bytes);
}

/* Scratch that a kernel must write before it reads: every float is NaN and every index is -1. Kernels cut it into
 * large parts, so an overrun would leap the sanitizer's own narrow guard. */
static void *take_dirty(size_t bytes) {
  char *memory = take(2 * bytes);
  ASAN_POISON_MEMORY_REGION(memory + bytes, bytes);
  return memset(memory, 0xFF, bytes);
}

static void release_down_to(int count) {
  while (taken_count > count) free(taken[--taken_count]);
}

static uint64_t random_state;

static double uniform(double low, double high) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return low + (high - low) * (double)(random_state >> 11) * 0x1p-53;
}

static int below(int count) { return (int)uniform(0, count); }

static char context[128];
static long comparisons, failures;

/* Errors are measured against the largest expected value, since sums cancel. */
static void expect_close(const char *what, const double *actual, const double *expected, int count, double tolerance) {
  double scale = 0.01;
  EACH(i, count) scale = fmax(scale, fabs(expected[i]));
  comparisons++;
  EACH(i, count) {
    if (fabs(actual[i] - expected[i]) <= tolerance * scale) continue;
    printf("%s: %s[%d] is %.9g, not %.9g\n", context, what, i, actual[i], expected[i]);
    failures++;
    return;
  }
}

static void expect(const char *what, bool holds) { expect_close(what, &(double){holds}, &(double){1}, 1, 0); }

static double *from_block(aux_block block, int rows, int units) {
  double *plain = NEW(double, rows * units);
  EACH(row, rows) EACH(j, units) plain[row * units + j] = aux_row(block, row)[j];
  return plain;
}

static int stored_size(const aux_layer *layer) {
  return (aux_bias_row(layer->inputs, layer->units, layer->by_unit) + 1) * aux_padded(layer->units);
}

/* Where the weight from `input` (the bias, at `inputs`) to `unit` is stored. */
static size_t in_panels(const aux_layer *layer, int input, int unit) {
  int inputs = layer->inputs, units = layer->units, first = unit / AUX_PANEL * AUX_PANEL;
  if (layer->by_unit) return (size_t)(input < inputs ? unit * aux_padded(inputs) + input : units * aux_padded(inputs) + unit);
  return aux_panel_offset(inputs, first) + (size_t)(input * aux_panel_width(units, first) + unit - first);
}

static double *from_panels(const float *panels, const aux_layer *layer) {
  double *plain = NEW(double, (layer->inputs + 1) * layer->units);
  EACH(i, layer->inputs + 1) EACH(j, layer->units) plain[i * layer->units + j] = panels[in_panels(layer, i, j)];
  return plain;
}

static float *to_panels(const double *plain, const aux_layer *layer) {
  float *panels = NEW(float, stored_size(layer));
  EACH(i, layer->inputs + 1) EACH(j, layer->units) panels[in_panels(layer, i, j)] = (float)plain[i * layer->units + j];
  return panels;
}
