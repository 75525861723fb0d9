/* Updates made early. With sparse input, a run of steps first looks at all its batches. Once a row of the first layer
 * has had its gradient, it takes at once the idle steps before it is next read. So unlike a postponed row, it comes
 * from memory once for each use. The bits are the same, but the run cannot stop before its end. */

/* Notes which inputs the batch in `pass` reads. The run's first step must come first. */
static void foresee(const aux_backward *pass, aux_span inputs) {
  const ptrdiff_t step = pass->update - pass->foreseen.updates;
  const uint32_t end_of_run = 1u << pass->foreseen.steps;
  uint32_t *uses = pass->foreseen.uses;
  for (int input = inputs.begin; step == 0 && input < inputs.end; input++) uses[input] = end_of_run;
  mark_listed_inputs(pass->input.lists, pass->rows, inputs, 1u << step, uses + inputs.begin);
}

/* The first step, from `from` on, that reads a row, or else the end of the run that starts at `run`. */
INLINE const aux_update *next_use(const aux_update *run, const aux_update *from, uint32_t uses) {
  return from + __builtin_ctz(uses >> (from - run));
}

static void go_to_first_uses(const aux_backward *pass, aux_span inputs, aux_span units) {
  const aux_update *start = pass->foreseen.updates;
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = view_panel(pass, first);
    for (int input = inputs.begin; input < inputs.end; input++) {
      prefetch_row(&panel, aux_min(input + IDLE_ROWS_AHEAD, inputs.end - 1));
      take_idle_steps(start, next_use(start, start, pass->foreseen.uses[input]), &panel, input);
    }
  }
}
