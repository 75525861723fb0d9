/* Reads rows as floats from standard input and predicts them one at a time, pass after pass. Writes each pass's seconds
 * a row as doubles, and then the outputs. Linked with an export named m. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int count, char **arguments) {
  if (count != 3) return 1;
  size_t rows = (size_t)atol(arguments[1]), size = m_workspace_size(1);
  float *x = malloc(rows * m_COLUMNS * sizeof *x), *out = malloc(rows * m_OUTPUTS * sizeof *out);
  void *workspace = malloc(size);
  if (!x || !out || !workspace || fread(x, m_COLUMNS * sizeof *x, rows, stdin) != rows) return 1;
  for (int passes = atoi(arguments[2]); passes > 0; passes--) {
    double start = now();
    for (size_t row = 0; row < rows; row++)
      if (m_predict(x + row * m_COLUMNS, 1, out + row * m_OUTPUTS, NULL, workspace, size) != AUX_OK) return 1;
    fwrite(&(double){(now() - start) / (double)rows}, sizeof(double), 1, stdout);
  }
  fwrite(out, m_OUTPUTS * sizeof *out, rows, stdout);
  return 0;
}
