/* Passes pieces of blocks between threads that each have their own copy of the blocks.
 *
 * A store to a cache line that another core has read must first take the line from it. Between cores with no cache in
 * common that is ten times slower than fetching it, and hardware prefetchers read far into a neighbour's part of a
 * shared block. So between such cores a piece travels through a box that only one holds at a time; see
 * aux_take_lines. */
#ifndef AUX_RELAY_H
#define AUX_RELAY_H

#include <string.h>

#include "team.h"

enum {
  MOST_RELAYED_THREADS = 4,
  MOST_BLOCKS_A_MEETING = 3, /* deltas, inputs and slopes */
  /* Elements left free after what is read in a run. Hardware prefetchers go on past its end, and would take the next
   * core's cache lines from it. */
  SHORT_GAP = 1024
};

/* Thread t has part t / run % parts of `count` items, cut at multiples of `grain`. */
typedef struct {
  int count, grain, run, parts;
  const double *marks; /* if not NULL, part p is in proportion to marks[p + 1] - marks[p]: see balance.pxd */
  int stops;           /* such parts begin only where this many even parts would */
} axis_cut;
typedef struct { axis_cut rows, columns; } block_cut;

static inline int start_of_marked_part(axis_cut cut, int part) {
  const int stop = (int)(cut.marks[part] / cut.marks[cut.parts] * cut.stops + 0.5);
  return aux_share(cut.count, cut.grain, stop, cut.stops).begin;
}

static inline aux_span span_of(axis_cut cut, int thread) {
  const int part = cut.parts > 1 ? thread / cut.run % cut.parts : 0;
  if (cut.marks) return (aux_span){start_of_marked_part(cut, part), start_of_marked_part(cut, part + 1)};
  return aux_share(cut.count, cut.grain, part, cut.parts);
}

typedef struct {
  float *start, *boxed;
  ptrdiff_t stride;
  int rows, columns;
} relay_piece;

/* One thread's state during one step. */
typedef struct {
  const aux_team *team;
  float *boxes; /* one for each sender and receiver; NULL where the threads share their blocks */
  ptrdiff_t box_size, used[MOST_RELAYED_THREADS][MOST_RELAYED_THREADS];
  int awaited;
  relay_piece pieces[MOST_BLOCKS_A_MEETING * MOST_RELAYED_THREADS];
} relay;

static inline void open_relay(relay *self, const aux_team *team, float *boxes, ptrdiff_t box_size) {
  self->team = team, self->boxes = boxes, self->box_size = box_size, self->awaited = 0;
  if (boxes) memset(self->used, 0, sizeof self->used);
}

static inline aux_span overlap(aux_span a, aux_span b) {
  return (aux_span){aux_max(a.begin, b.begin), aux_min(a.end, b.end)};
}
static inline bool covers(aux_span a, aux_span b) { return a.begin <= b.begin && b.end <= a.end; }

/* What the receiver wants of the sender's part and does not hold yet, with its place in their box. */
static inline relay_piece next_piece(relay *self, aux_block block, const block_cut *made, const block_cut *wanted,
                                     const block_cut *held, int sender, int receiver) {
  const aux_span rows = overlap(span_of(made->rows, sender), span_of(wanted->rows, receiver));
  const aux_span columns = overlap(span_of(made->columns, sender), span_of(wanted->columns, receiver));
  if (rows.begin >= rows.end || columns.begin >= columns.end ||
      (covers(span_of(held->rows, receiver), rows) && covers(span_of(held->columns, receiver), columns)))
    return (relay_piece){0};
  const int box = sender * (self->team->size - 1) + receiver - (receiver > sender);
  const relay_piece piece = {aux_row(block, rows.begin) + columns.begin,
                             self->boxes + box * self->box_size + self->used[sender][receiver], block.stride,
                             rows.end - rows.begin, aux_padded(columns.end) - columns.begin};
  self->used[sender][receiver] += (ptrdiff_t)piece.rows * piece.columns + SHORT_GAP;
  if (self->used[sender][receiver] > self->box_size) __builtin_trap(); /* workspace.pyx has sized the boxes wrongly */
  return piece;
}

/* Like hand_over, but leaves out a piece of which the receiver holds all already. */
static inline void hand_over_rest(relay *self, aux_block block, block_cut made, block_cut wanted, block_cut held) {
  if (!self->boxes || !block.data) return;
  for (int me = self->team->index, other = 0; other < self->team->size; other++) {
    if (other == me) continue;
    const relay_piece sent = next_piece(self, block, &made, &wanted, &held, me, other);
    for (ptrdiff_t row = 0; row < sent.rows; row++)
      memcpy(sent.boxed + row * sent.columns, sent.start + row * sent.stride, (size_t)sent.columns * sizeof(float));
    self->pieces[self->awaited++] = next_piece(self, block, &made, &wanted, &held, other, me);
  }
}

/* The threads made `block` in the parts `made`. After the next `meet` they hold the parts `wanted`. */
static inline void hand_over(relay *self, aux_block block, block_cut made, block_cut wanted) {
  hand_over_rest(self, block, made, wanted, made);
}

/* Waits for the team, and takes what was handed over. */
static inline void meet(relay *self) {
  team_wait(self->team);
  for (const relay_piece *piece = self->pieces; self->awaited; self->awaited--, piece++)
    for (ptrdiff_t row = 0; row < piece->rows; row++) {
      float *boxed = piece->boxed + row * piece->columns;
      memcpy(piece->start + row * piece->stride, boxed, (size_t)piece->columns * sizeof(float));
      aux_take_lines(boxed, piece->columns);
    }
}

#endif
