/* Weights that one core reads going forward and a distant one updates. Left alone, each of their cache lines would have
 * to be withdrawn from the reader at the update: see relay.h. Nothing here changes a value. */
#ifndef AUX_WEIGHT_LINES_H
#define AUX_WEIGHT_LINES_H

#include "engine.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* On AMD's cores a trip to memory is quicker than a withdrawal. Others are unmeasured, so they are left alone. */
static bool eviction_pays;
__attribute__((constructor)) static void find_whether_eviction_pays(void) {
  unsigned a, b, c, d;
  eviction_pays = __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
                  b & bit_CLFLUSHOPT;
}

static inline void evict_lines(float *start, int count) {
  for (int at = 0; eviction_pays && at < count; at += AUX_PAD) __asm__ volatile("clflushopt %0" : : "m"(start[at]));
}
#else
static inline void evict_lines(float *start, int count) { (void)start, (void)count; }
#endif

/* Whether a layer is so large that its lines leave even the last cache by themselves. It also decides which layers go
 * in groups, and so how sums are rounded. */
static inline bool outgrows_caches(const aux_layer *layer) {
  enum { MOST_WEIGHTS = 1 << 20 };
  return (int64_t)layer->inputs * layer->units > MOST_WEIGHTS;
}

static inline void for_weights(void (*action)(float *, int), const aux_layer *layer, aux_span rows, aux_span units) {
  if (outgrows_caches(layer)) return;
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const aux_block panel = aux_panel_rows(layer, first, rows.begin);
    action(panel.data, (rows.end - rows.begin) * (int)panel.stride);
  }
}

/* For their only reader, once it has read them. */
static inline void take_weights(const aux_layer *layer, aux_span rows, aux_span units) {
  for_weights(aux_take_lines, layer, rows, units);
}

/* For the thread that is about to update what several have read. */
static inline void evict_weights(const aux_layer *layer, aux_span rows, aux_span units) {
  for_weights(evict_lines, layer, rows, units);
}

#endif
