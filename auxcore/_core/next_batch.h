/* Fetches the next batch's rows and targets while this step computes. In a small network on a long table, waiting for
 * shuffled rows would take a third of the step. A core can wait for only so many cache lines without stalling, so they
 * are asked for a few at a time, between kernels. Long rows are left to the kernel that reads them. */
#ifndef AUX_NEXT_BATCH_H
#define AUX_NEXT_BATCH_H

#include "engine.h"

enum { LONGEST_FETCHED_ROW = 256, CACHED_TABLE = 1 << 21 }; /* bytes */
enum { LINES_A_TURN = 48 };

typedef struct { const char *data; ptrdiff_t stride, bytes; } short_rows;

typedef struct {
  short_rows input, targets;
  const int64_t *next, *end; /* in the epoch's order */
  int rows_a_turn;
} batch_fetcher;

static inline short_rows rows_if_short(const aux_matrix *matrix, int columns) {
  const ptrdiff_t size = aux_cell_bytes(matrix);
  const bool is_one_run = aux_has_runs(matrix) || (columns == 1 && !matrix->indptr);
  if (!is_one_run || columns * size > LONGEST_FETCHED_ROW) return (short_rows){0};
  return (short_rows){matrix->data, matrix->row_stride * size, columns * size};
}

static inline batch_fetcher fetcher_of(const aux_matrix *input, int64_t rows, int columns, const aux_loss *loss) {
  const short_rows labels = {loss->labels, loss->label_bytes, loss->label_bytes};
  batch_fetcher self = {.input = rows_if_short(input, columns),
                        .targets = loss->labels ? labels : rows_if_short(&loss->targets, loss->outputs)};
  const int64_t bytes = self.input.bytes + self.targets.bytes;
  if (rows * bytes > CACHED_TABLE) self.rows_a_turn = LINES_A_TURN / (2 + (int)bytes / AUX_CACHE_LINE);
  return self;
}

/* Of the rows that are still to fetch, which may be fewer than `rows` names. */
static inline batch_fetcher only_rows(batch_fetcher self, aux_span rows) {
  const int left = (int)(self.end - self.next);
  self.end = self.next + aux_min(rows.end, left), self.next += aux_min(rows.begin, left);
  return self;
}

static inline void fetch_some(batch_fetcher *self) {
  for (int turn = 0; turn < self->rows_a_turn && self->next < self->end; turn++, self->next++) {
    if (self->input.bytes) aux_prefetch_bytes(self->input.data + *self->next * self->input.stride, self->input.bytes);
    if (self->targets.bytes)
      aux_prefetch_bytes(self->targets.data + *self->next * self->targets.stride, self->targets.bytes);
  }
}

#endif
