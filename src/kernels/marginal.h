/* Marginalized dropout. With e the expected activations of the last hidden layer and c their variance ratios, output k
 * has the variance  sum_i c_i e_i^2 w_ik^2,  which the expected squared error adds to the squared error of the mean. */

static void output_variance(const aux_layer *layer, const float *ratio, aux_block input, int rows, aux_block variance) {
  for (int first = 0; first < layer->units; first += AUX_PANEL) {
    int width = aux_panel_width(layer->units, first);
    const float *panel = layer->weights + aux_panel_offset(layer->inputs, first);
    for (int row = 0; row < rows; row++)
      for (int j = 0; j < width; j += LANES) {
        vec sum = {0};
        for (int i = 0; ratio && first + j < layer->units && i < layer->inputs; i++) {
          vec term = aux_row(input, row)[i] * vload(panel + (ptrdiff_t)i * width + j);
          sum = vfma(ratio[i] * term, term, sum);
        }
        vstore(aux_row(variance, row) + first + j, sum);
      }
  }
}

/* The variance term of a block of hidden units in a training step: its loss is sum_i activity_i * outgoing_i. */
typedef struct {
  float activity[AUX_UNIT_BLOCK]; /* c_i sum_b row_weight_b e_bi^2 */
  float outgoing[AUX_UNIT_BLOCK]; /* sum_k w_ik^2, gathered panel by panel */
} variance_term;

static void begin_variance_term(const aux_backward *pass, aux_span inputs, variance_term *term) {
  for (int i = 0; i < inputs.end - inputs.begin; i += LANES) {
    const float *column = pass->input.dense.data + inputs.begin + i;
    vec sum[4] = {0};
    for (int row = 0; row < pass->rows; row += 4)
      UNROLL for (int r = 0; r < 4; r++) {
        if (row + r >= pass->rows) break;
        vec e = vload(column + (row + r) * pass->input.dense.stride);
        sum[r] = vfma(e * pass->row_weight[row + r], e, sum[r]);
      }
    vstore(term->activity + i, (sum[0] + sum[1] + sum[2] + sum[3]) * vload(pass->variance_ratio + inputs.begin + i));
    vstore(term->outgoing + i, vsplat(0));
  }
}

/* `transposed` holds the block's weights by output. */
static void add_outgoing(variance_term *term, aux_block transposed, int outputs, int count) {
  for (int i = 0; i < count; i += LANES) {
    vec sum = vload(term->outgoing + i);
    for (int k = 0; k < outputs; k++) sum = vfma(vload(aux_row(transposed, k) + i), vload(aux_row(transposed, k) + i), sum);
    vstore(term->outgoing + i, sum);
  }
}

INLINE void add_variance_gradient(const variance_term *term, int i, const float *weights, float *gradient, int width) {
  for (int j = 0; j < width; j += LANES)
    vstore(gradient + j, vfma(vsplat(2 * term->activity[i]), vload(weights + j), vload(gradient + j)));
}

static void end_variance_term(const aux_backward *pass, aux_span inputs, const variance_term *term, aux_block input_gradient) {
  for (int i = 0; i < inputs.end - inputs.begin; i += LANES) {
    vec factor = 2.0f * vload(pass->variance_ratio + inputs.begin + i) * vload(term->outgoing + i);
    for (int row = 0; row < pass->rows; row++) {
      float *at = aux_row(input_gradient, row) + i;
      vstore(at, vfma(factor * pass->row_weight[row], vload(aux_row(pass->input.dense, row) + inputs.begin + i), vload(at)));
    }
  }
  for (int i = 0; i < inputs.end - inputs.begin; i++)
    pass->variance_loss[inputs.begin + i] += (double)pass->rows * term->activity[i] * term->outgoing[i];
}
