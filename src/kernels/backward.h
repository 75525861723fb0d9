/* One layer backward. A single visit to the weights gives the input gradient and the weight gradient and applies the
 * optimizer, so the weight gradient is stored only where that is the optimizer's job. */

INLINE int inputs_at_once(sweep_kind sweep, int rows) {
  if (sweep == DENSE_SWEEP || sweep == THIN_SWEEP) return AUX_UNIT_BLOCK;
  return aux_sweep_inputs(sweep == SCATTERED_SWEEP ? 1 : rows); /* scattering keeps nothing for each row */
}

/* `inputs` starts at a multiple of AUX_PAD and `units` at a panel. Passing the gradient back takes whole groups,
 * and a layer that the thin sweep takes has none. */
static void backward(const aux_backward *pass, aux_span inputs, aux_span units, float *scratch) {
  if (inputs.begin >= inputs.end || units.begin >= units.end) return;
  const sweep_kind sweep = choose_sweep(pass);
  const int step = inputs_at_once(sweep, pass->rows);
  for (int first = inputs.begin; first < inputs.end; first += step) {
    aux_span some = {first, aux_min(first + step, inputs.end)};
    switch (sweep) {
    case SPARSE_SWEEP: sweep_sparse(pass, some, units, scratch); break;
    case SCATTERED_SWEEP: sweep_scattered(pass, some, scratch); break;
    case THIN_SWEEP: sweep_thin(pass, some, units, scratch); break;
    case SHORT_SWEEP: sweep_short(pass, some, units, scratch); break;
    case DENSE_SWEEP: sweep_dense(pass, some, inputs.end, units, scratch);
    }
  }
}
