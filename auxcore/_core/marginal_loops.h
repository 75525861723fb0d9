/* The inner loops of marginal.pyx, each along a short run of hidden units.
 *
 * Sums keep a fixed number of lanes and nothing is contracted, so every clone gives the same bits. */
#ifndef AUX_MARGINAL_LOOPS_H
#define AUX_MARGINAL_LOOPS_H

#include <float.h>
#include <math.h>
#include <stddef.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) /* clones need the loader's indirect functions */
#define UNIT_LOOP static __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define UNIT_LOOP static inline
#endif

enum { SUM_LANES = 16 };

#define RETURN_SUM(term)                                              \
  double lane[SUM_LANES] = {0}, tail = 0;                             \
  ptrdiff_t first = 0;                                                \
  for (; first + SUM_LANES <= n; first += SUM_LANES)                  \
    _Pragma("GCC unroll 1") for (ptrdiff_t j = 0; j < SUM_LANES; j++) { \
      ptrdiff_t i = first + j;                                        \
      lane[j] += term;                                                \
    }                                                                 \
  for (ptrdiff_t i = first; i < n; i++) tail += term;                 \
  for (int j = 0; j < 4; j++) lane[j] = (lane[j] + lane[j + 8]) + (lane[j + 4] + lane[j + 12]); \
  return (lane[0] + lane[2]) + (lane[1] + lane[3]) + tail

UNIT_LOOP double sum_products(int n, const double *h, const double *factor) { RETURN_SUM(h[i] * factor[i]); }
UNIT_LOOP double sum_squares(int n, const double *h, const double *factor) { RETURN_SUM(h[i] * factor[i] * h[i]); }

UNIT_LOOP void read_floats(int n, const float *from, ptrdiff_t stride, double *restrict to) {
  for (int i = 0; i < n; i++) to[i] = from[i * stride];
}

UNIT_LOOP void read_doubles(int n, const double *from, ptrdiff_t stride, double *restrict to) {
  for (int i = 0; i < n; i++) to[i] = from[i * stride];
}

/* Both return whether all values fit. */
UNIT_LOOP int write_floats(int n, const double *restrict from, float *to, ptrdiff_t stride) {
  int finite = 1;
  for (int i = 0; i < n; i++) finite &= fabsf(to[i * stride] = (float)from[i]) <= FLT_MAX;
  return finite;
}

UNIT_LOOP int write_doubles(int n, const double *restrict from, double *to, ptrdiff_t stride) {
  long long overflows = 0;
  for (int i = 0; i < n; i++) overflows |= fabs(to[i * stride] = from[i]) <= DBL_MAX ? 0 : -1LL;
  return !overflows;
}

/* The mean and the variance of the factor that dropout puts on each unit. */
UNIT_LOOP void mask_moments(int n, const double *rate, int rescale, double *restrict mean, double *restrict variance) {
  if (rescale)
    for (int i = 0; i < n; i++) mean[i] = 1, variance[i] = rate[i] / (1 - rate[i]);
  else
    for (int i = 0; i < n; i++) mean[i] = 1 - rate[i], variance[i] = rate[i] * (1 - rate[i]);
}

UNIT_LOOP void fold_weights(int n, const double *w, const double *mean, const double *variance,
                            double *restrict expected, double *restrict spread) {
  for (int i = 0; i < n; i++) expected[i] = mean[i] * w[i], spread[i] += variance[i] * w[i] * w[i];
}

UNIT_LOOP void start_gradient(int n, double factor, const double *h, const double *spread, double *restrict d_hidden,
                              double *restrict activity) {
  for (int i = 0; i < n; i++) d_hidden[i] = factor * h[i] * spread[i], activity[i] += factor * h[i] * h[i];
}

UNIT_LOOP void add_error_gradient(int n, double error, const double *h, const double *expected,
                                  double *restrict d_hidden, double *restrict correlation) {
  for (int i = 0; i < n; i++) d_hidden[i] += error * expected[i], correlation[i] += error * h[i];
}

UNIT_LOOP void weight_gradient(int n, const double *w, const double *mean, const double *variance,
                               const double *correlation, const double *activity, double *restrict d_weights) {
  for (int i = 0; i < n; i++) d_weights[i] = mean[i] * correlation[i] + variance[i] * w[i] * activity[i];
}

#endif
