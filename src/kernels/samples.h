/* Samples of a row share their scores up to the first noisy layer. This gives each sample that layer's output.
 * Sample r of a block belongs to row source[r] of the scores. */

/* Where a ReLU leaves few units on, only those need random numbers. The lists use the output block's memory,
 * which has room for a third of a wide layer's units. Gives up once the rows so far outgrow their share of it. */
static bool list_samples(const aux_forward *pass, aux_block scores, const int64_t *source, int rows, aux_lists *lists,
                         float *scratch) {
  enum { FEWEST_UNITS = 256 };
  const int units = pass->layer->units, room_a_row = units / 3;
  if (units < FEWEST_UNITS || !starts_with_plain_relu(pass)) return false;
  float *memory = pass->output.data;
  *lists = take_lists(&memory, rows, (size_t)rows * (size_t)room_a_row);
  const aux_lists on = take_lists(&scratch, 1, (size_t)aux_padded(units));
  const aux_block rectified = {scratch, 0};
  for (int row = 0, at = 0; row < rows; at = lists->end[row++]) {
    if (row == 0 || source[row] != source[row - 1]) {
      memcpy(rectified.data, aux_row(scores, (int)source[row]), (size_t)aux_padded(units) * sizeof(float));
      activate_with(AUX_RELU, rectified, (aux_block){0}, (aux_span){0, 1}, (aux_span){0, units});
      clear_padding(rectified, (aux_span){0, 1}, units);
      list_nonzeros(rectified.data, (aux_span){0, units}, &on, 0, 0);
    }
    if (at + on.end[0] > (row + 1) * room_a_row) return false;
    copy_list(&on, 0, lists, row, at);
    drop_listed(&pass->layer->noise, pass->draw, pass->position, *lists, row);
  }
  return true;
}

/* `reader` is the next layer. Neither a thin one nor the variance of marginalized dropout reads lists. */
static aux_batch activate_samples(const aux_forward *pass, const aux_layer *reader, aux_block scores,
                                  const int64_t *source, int rows, float *scratch) {
  enum { AT_ONCE = 4 }; /* rows, so that they are activated in cache */
  const bool may_list = reader->units > AUX_THIN_UNITS && pass->draw->mean_dropout_at != pass->position &&
                        pass->tiles != AUX_TILES_DENSE;
  aux_batch listed = {0};
  if (may_list && list_samples(pass, scores, source, rows, &listed.lists, scratch)) return listed;
  for (int first = 0; first < rows; first += AT_ONCE) {
    const aux_span some = {first, aux_min(first + AT_ONCE, rows)};
    for (int row = some.begin; row < some.end; row++)
      memcpy(aux_row(pass->output, row), aux_row(scores, (int)source[row]), (size_t)scores.stride * sizeof(float));
    activate(pass, some, (aux_span){0, pass->layer->units});
  }
  return (aux_batch){.dense = pass->output};
}
