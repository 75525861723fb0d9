/* Postponed updates. A row of the first layer whose input is zero in a whole batch has no gradient, yet momentum and
 * decay still change it. Rather than fetch it from memory at every step, the backward pass counts the steps that it
 * misses, and they are replayed from cache just before the row is needed. The bits are the same. */

/* The steps before `update` that passed this row by. */
INLINE void replay_missed_steps(const aux_update *update, const panel_view *panel, int input) {
  take_idle_steps(update - panel->missed[input], update, panel, input);
  panel->missed[input] = 0;
}

INLINE void replay_missed_rows(const aux_update *update, const panel_view *panel, aux_span inputs) {
  for (int input = inputs.begin; panel->missed && input < inputs.end; input++)
    if (panel->missed[input]) replay_missed_steps(update, panel, input);
}

/* Sets `bit` for each input that the lists name. `marks` starts at the first of `inputs`. */
static void mark_listed_inputs(aux_lists lists, int rows, aux_span inputs, uint32_t bit, uint32_t *marks) {
  for (int row = 0; row < rows; row++)
    for (int e = find_entry(&lists, row, inputs.begin); e < lists.end[row] && lists.index[e] < inputs.end; e++)
      marks[lists.index[e] - inputs.begin] |= bit;
}

static void mark_needed_inputs(const aux_backward *pass, aux_span inputs, int32_t *needed) {
  int count = inputs.end - inputs.begin;
  memset(needed, 0, (size_t)aux_padded(count) * sizeof *needed);
  if (!pass->input.dense.data) mark_listed_inputs(pass->input.lists, pass->rows, inputs, 1, (uint32_t *)needed);
  for (int row = 0; pass->input.dense.data && row < pass->rows; row++) {
    const float *values = aux_row(pass->input.dense, row) + inputs.begin;
    for (int i = 0; i < count; i += LANES) vstore_int(needed + i, vload_int(needed + i) | (ivec)vload(values + i));
  }
}

/* Brings up to date the rows that the batch in `pass` reads, or with `all` every row. */
static void catch_up(const aux_backward *pass, aux_span inputs, aux_span units, bool all) {
  enum { SWEEP = 1024 };
  int32_t needed[SWEEP], late[SWEEP];
  if (units.begin >= units.end) return;
  for (int begin = inputs.begin; begin < inputs.end; begin += SWEEP) {
    aux_span some = {begin, aux_min(begin + SWEEP, inputs.end)};
    if (!all) mark_needed_inputs(pass, some, needed);
    const int32_t *missed = view_panel(pass, units.begin).missed; /* the same in every panel */
    int count = 0;
    for (int input = some.begin; input < some.end; input++)
      late[count] = input, count += (missed[input] != 0) & (all || needed[input - begin]);
    for (int first = units.begin; first < units.end; first += AUX_PANEL) {
      panel_view panel = view_panel(pass, first);
      for (int i = 0; i < count; i++) {
        prefetch_row(&panel, late[aux_min(i + IDLE_ROWS_AHEAD, count - 1)]);
        replay_missed_steps(pass->update, &panel, late[i]);
      }
    }
  }
}
