/* Updates made early. With sparse input, a run of steps first looks at all its batches. Once a row of the first layer
 * has had its gradient, it takes at once the steps that pass it by before it is next read. So unlike a postponed row,
 * it comes from memory once for each use. The bits are the same, but the run cannot stop before its end. */

/* Threads that share inputs each have their own notes, kept with their first panel. */
INLINE uint64_t *uses_of(const aux_backward *pass, aux_span units) {
  return pass->foreseen.uses + aux_panel_offset(pass->inputs, units.begin / AUX_PANEL);
}

/* Notes which inputs the batch in `pass` reads. The run's steps must come in order. */
static void foresee(const aux_backward *pass, aux_span inputs, aux_span units) {
  if (inputs.begin >= inputs.end || units.begin >= units.end) return;
  const aux_lists lists = pass->input.lists;
  const ptrdiff_t step = pass->update - pass->foreseen.updates;
  uint64_t *uses = uses_of(pass, units);
  for (int input = inputs.begin; step == 0 && input < inputs.end; input++) uses[input] = 1ull << pass->foreseen.steps;
  for (int row = 0; row < pass->rows; row++)
    for (int e = find_entry(&lists, row, inputs.begin); e < lists.end[row] && lists.index[e] < inputs.end; e++)
      uses[lists.index[e]] |= 1ull << step;
}

INLINE int steps_to_next_use(const aux_foreseen *run, const aux_update *from, uint64_t uses) {
  return __builtin_ctzll(uses >> (from - run->updates));
}

static void go_to_first_uses(const aux_backward *pass, aux_span inputs, aux_span units) {
  enum { ROWS_AHEAD = 4 };
  const aux_update *start = pass->foreseen.updates;
  for (int first = units.begin; first < units.end; first += AUX_PANEL) {
    const panel_view panel = view_panel(pass, first);
    for (int input = inputs.begin; input < inputs.end; input++) {
      prefetch_row(&panel, aux_min(input + ROWS_AHEAD, inputs.end - 1));
      pass_by(start, start + steps_to_next_use(&pass->foreseen, start, uses_of(pass, units)[input]), &panel, input);
    }
  }
}
