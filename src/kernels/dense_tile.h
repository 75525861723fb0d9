/* C = start + A B, with A read one scalar at a time and B by vectors. Each sum runs in order of depth. */

/* 6 x 4 sums, 4 vectors of B and a scalar of A take 29 of 32 registers; 6 x 2 takes 15 of 16. */
enum { TILE_ROWS = 6, TILE_VECTORS = REGISTERS / 8 };
enum { DEPTH_BLOCK = 128 };

typedef struct {
  int rows, depth, width; /* none is 0, and width is a multiple of LANES */
  const float *a;
  ptrdiff_t a_row, a_step;
  const float *b;
  ptrdiff_t b_step; /* not 0 */
  const float *start;
  ptrdiff_t start_row; /* 0 repeats one row, such as the bias */
  aux_block c;
  bool rectify; /* store max(0, sum) */
  wanted_next next;
} dense_product;

static const float zero_row[AUX_PANEL] = {0};

/* The width of the panel at `first`, less any vectors that are all padding. */
INLINE int used_width(int units, int first) { return aux_min(AUX_PANEL, (units - first + LANES - 1) & -LANES); }

/* Where a tile's operands begin. A tile leaves it at the one below. */
typedef struct { const float *a, *b, *start; float *c; } tile_corner;

INLINE tile_corner top_of_strip(const dense_product *p, int column) {
  return (tile_corner){p->a, p->b + column, p->start + column, p->c.data + column};
}

/* Where a tile reads next. */
typedef struct {
  const float *a, *b, *b_end;
  ptrdiff_t a_rows[8], a_step, b_step;
} tile_cursor;

/* One step of depth. Returns whether more are left. */
INLINE bool add_outer_product(const int ROWS, const int VECTORS, tile_cursor *in, vec sum[8][8]) {
  /* The shorter side stays in registers while the other passes by. */
  const bool WIDE = VECTORS > TILE_VECTORS;
  const int OUTER = WIDE ? VECTORS : ROWS, INNER = WIDE ? ROWS : VECTORS;
  const bool CROWDED = ROWS * VECTORS + ROWS + VECTORS > REGISTERS; /* early loads would push out sums */
  const float *a = in->a, *b = in->b;
  KEEP_IN_REGISTER(a);
  KEEP_IN_REGISTER(b);
  vec left[8], right[8];
  UNROLL for (int outer = 0; outer < OUTER; outer++) {
    if (CROWDED) KEEP_ORDER();
    UNROLL for (int inner = 0; inner < INNER; inner++) {
      const int r = WIDE ? inner : outer, v = WIDE ? outer : inner;
      if (r == 0) right[v] = WIDE && ROWS > 1 ? vin_register(vload(b + v * LANES)) : vload(b + v * LANES);
      if (v == 0) left[r] = vsplat(a[in->a_rows[r]]);
      sum[r][v] = vfma(left[r], right[v], sum[r][v]);
    }
  }
  in->a = a + in->a_step, in->b = b + in->b_step;
  return __builtin_expect(in->b != in->b_end, true);
}

/* On a core that two threads share, every instruction counts, so a turn takes several steps. GCC would not unroll them
 * as a loop. That each may be the last also makes it keep each sum in one register throughout. */
#define TURN_OF(step, joined) (step joined step joined step joined step joined step joined step joined step joined step)
enum { STEPS_A_TURN = TURN_OF(1, +) };

INLINE void add_products(const int ROWS, const int VECTORS, const dense_product *p, const tile_corner *at,
                         vec sum[8][8], lookahead *ahead) {
  tile_cursor in = {at->a, at->b, at->b + p->depth * p->b_step, {0}, p->a_step, p->b_step};
  UNROLL for (int r = 1; r < ROWS; r++) {
    in.a_rows[r] = r * p->a_row;
    KEEP_IN_REGISTER(in.a_rows[r]);
  }
  do {
    if (VECTORS > 1) advance(true, ahead);
  } while (TURN_OF(add_outer_product(ROWS, VECTORS, &in, sum), &&));
}

/* What is still to fetch. Strips go a few rows for each tile: a burst of prefetches would stall. */
typedef struct { lookahead run; strip_pair strips; int rows_a_tile; } fetches;

/* Left to itself, the compiler keeps an offset for each row of C and runs out of registers, so pointers walk down. */
INLINE void dense_tile(const int ROWS, const int VECTORS, const dense_product *p, tile_corner *at, fetches *shared) {
  vec sum[8][8];
  lookahead ahead = shared->run;
  advance_strips(&shared->strips, shared->rows_a_tile);
  UNROLL for (int r = 0; r < ROWS; r++, at->start += p->start_row) {
    KEEP_IN_REGISTER(at->start);
    UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] = vload(at->start + v * LANES);
  }
  add_products(ROWS, VECTORS, p, at, sum, &ahead);
  at->a += ROWS * p->a_row;
  if (p->rectify)
    UNROLL for (int r = 0; r < ROWS; r++)
      UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] = vmax(vsplat(0), sum[r][v]);
  UNROLL for (int r = 0; r < ROWS; r++, at->c += p->c.stride) {
    KEEP_IN_REGISTER(at->c);
    UNROLL for (int v = 0; v < VECTORS; v++) vstore(at->c + v * LANES, sum[r][v]);
  }
  shared->run = ahead;
}

INLINE void dense_strip(const int VECTORS, const dense_product *p, int column, fetches *ahead) {
  const int ROWS = VECTORS < TILE_VECTORS ? 8 : TILE_ROWS; /* narrow tiles need more rows to hide latency */
  tile_corner at = top_of_strip(p, column);
  int row = 0;
  /* A last tile of one or two rows could not keep the multipliers busy, so the one before it gives up some. */
  for (; p->rows - row == ROWS || p->rows - row > ROWS + 2; row += ROWS)
    dense_tile(ROWS, VECTORS, p, &at, ahead);
  for (; p->rows - row >= 4 && p->rows - row != 5; row += 4) dense_tile(4, VECTORS, p, &at, ahead);
  UNROLL for (int rows = 1; rows <= 5; rows++)
    if (rows != 4 && p->rows - row == rows) dense_tile(rows, VECTORS, p, &at, ahead);
}

static __attribute__((noinline)) void multiply_dense(const dense_product *p) {
  enum { STRIP = TILE_VECTORS * LANES };
  size_t tiles = (size_t)((p->rows + TILE_ROWS - 1) / TILE_ROWS) * (size_t)((p->width + STRIP - 1) / STRIP);
  size_t turns = tiles * (size_t)((p->depth + STEPS_A_TURN - 1) / STEPS_A_TURN);
  fetches ahead = {.run = {(uintptr_t)p, 0}, .strips = p->next.strips};
  if (p->next.run.count) ahead.run = look_ahead(p->next.run, turns, STEPS_A_TURN * MOST_LINES_A_STEP);
  if (p->next.strips.rows) ahead.rows_a_tile = p->next.strips.rows / (int)tiles + 1;
  int column = 0;
  /* So few rows fill the registers only with a wider tile, as far as a panel allows. */
  UNROLL for (int rows = 1; rows <= 3; rows++) {
    const int VECTORS = aux_min(rows == 1 ? 8 : 2 * TILE_VECTORS, AUX_PANEL / LANES);
    for (; p->rows == rows && p->width - column >= VECTORS * LANES; column += VECTORS * LANES) {
      tile_corner at = top_of_strip(p, column);
      dense_tile(rows, VECTORS, p, &at, &ahead);
    }
  }
  for (; p->width - column >= STRIP; column += STRIP) dense_strip(TILE_VECTORS, p, column, &ahead);
  if (TILE_VECTORS > 3 && p->width - column == 3 * LANES) dense_strip(3, p, column, &ahead);
  else if (TILE_VECTORS > 2 && p->width - column == 2 * LANES) dense_strip(2, p, column, &ahead);
  else if (column < p->width) dense_strip(1, p, column, &ahead);
}

/* The next block of what is `left`. No short block is left over. */
INLINE int block_of(int left) { return left < DEPTH_BLOCK + DEPTH_BLOCK / 4 ? left : DEPTH_BLOCK; }

/* Loads a square of LANES rows from `row` on, transposed. Rows from `rows` on count as zeros. */
INLINE void load_transposed(const float *from, ptrdiff_t stride, int row, int rows, vec square[LANES]) {
  UNROLL for (int i = 0; i < LANES; i++) square[i] = row + i < rows ? vload(from + (row + i) * stride) : vsplat(0);
  vtranspose(square);
}

/* to[column][row] = from[row][column], for rows padded to LANES. */
static void transpose(const float *from, ptrdiff_t stride, int rows, int columns, aux_block to) {
  for (int row = 0; row < rows; row += LANES)
    for (int column = 0; column < columns; column += LANES) {
      vec square[LANES];
      load_transposed(from + column, stride, row, rows, square);
      UNROLL for (int i = 0; i < LANES; i++)
        if (column + i < columns) vstore(aux_row(to, column + i) + row, square[i]);
    }
}
