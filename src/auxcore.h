/* auxcore's C interface: prediction with a trained network.
 *
 * Nothing here allocates, starts a thread or keeps state, and only libm is needed. Any number of threads may share a
 * model, each with a workspace of its own. */
#ifndef AUXCORE_H
#define AUXCORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  AUX_PAD = 16,    /* every per-unit array is padded with zeros to a multiple of this */
  AUX_PANEL = 64,  /* columns in one panel of a weight matrix */
  AUX_MAX_STACK = 8 /* auxiliary neurons on one layer */
};

typedef enum { AUX_IDENTITY, AUX_RELU, AUX_SIGMOID, AUX_TANH, AUX_SILU, AUX_EXP, AUX_SOFTMAX } aux_activation;
typedef enum { AUX_DROPOUT, AUX_KICK, AUX_GAUSSIAN, AUX_UNIFORM } aux_noise_kind;
typedef enum { AUX_OK, AUX_INPUT_NOT_FINITE, AUX_OUTPUT_NOT_FINITE, AUX_WORKSPACE_TOO_SMALL } aux_status;

/* One auxiliary neuron per unit. */
typedef struct {
  aux_noise_kind kind;
  const float *weight;    /* u; for dropout, the gain of a kept unit */
  const float *rate;      /* P(r = 1), for dropout and kicks */
  const float *mean_gain; /* dropout's factor at prediction; NULL for 1 */
} aux_noise;

typedef struct {
  int count;
  const aux_noise *noises;
} aux_noise_stack;

/* `weights` is a run of panels, each a row-major (inputs + 1) x AUX_PANEL matrix whose last row is the bias.
 * The last panel is only as wide as its units, rounded up to AUX_PAD.
 * With `by_unit`, it is instead each unit's weights in turn and then the biases, each run padded to AUX_PAD. That is
 * for layers of at most four units, and never for the first. */
typedef struct {
  int inputs, units;
  aux_activation activation;
  const float *weights;
  aux_noise_stack noise;
  int by_unit;
} aux_layer;

/* Input j reads x = row[source[j]] and is fill[j] if x is NaN, else x == shift[j] if indicator[j],
 * else (x - shift[j]) * scale[j] clipped to [low[j], high[j]]. */
typedef struct {
  const int32_t *source; /* NULL: input j reads column j */
  const double *shift, *scale;
  const float *low, *high, *fill;
  const int32_t *indicator;
  int keeps_zeros; /* no source, and 0 maps to 0 */
} aux_transform;

typedef struct {
  int n_columns, n_layers;
  const aux_layer *layers;
  const aux_transform *transform; /* may be NULL */
  aux_noise_stack input_noise;
  const float *variance_ratio;    /* variance / mean^2 of each unit of the last hidden layer under dropout, or NULL */
  const float *noise_levels;      /* factors on u, AUX_MAX_STACK for the input and for each layer; NULL for 1 */
  const double *output_scale, *output_shift; /* per output, applied last: y * scale + shift; both may be NULL */
} aux_model;

/* Bytes of workspace that do `rows` rows at full speed. It stops growing at a few hundred rows. */
size_t aux_workspace_size(const aux_model *model, size_t rows);

/* Expected activations of `rows` rows of `x` (row-major, n_columns wide), written to `out` (rows x outputs).
 * `variance`, if not NULL, gets the variance that the last hidden layer's dropout gives each output before its
 * activation; for a linear output, in the units of `out` squared. Any workspace of at least
 * aux_workspace_size(model, 1) bytes will do; it need not be aligned. After any status but AUX_OK, the results mean
 * nothing. */
aux_status aux_predict(const aux_model *model, const float *x, size_t rows, float *out, float *variance,
                       void *workspace, size_t workspace_size);

/* The same for values that a float would blur, such as timestamps. The network between the scalings stays in float. */
aux_status aux_predict_double(const aux_model *model, const double *x, size_t rows, double *out, double *variance,
                              void *workspace, size_t workspace_size);

/* Outputs with all noise drawn, written to `out` (samples x rows x outputs). They depend on the seed alone. */
aux_status aux_sample(const aux_model *model, const float *x, size_t rows, int samples, uint64_t seed, float *out,
                      void *workspace, size_t workspace_size);

#ifdef __cplusplus
}
#endif
#endif
