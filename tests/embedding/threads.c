/* Runs an export named m from several threads at once, each on all rows and with a workspace of another size and
 * alignment. Fails unless they agree to the bit. Reads rows from standard input and writes the results, as bytes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { THREADS = 4, ROUNDS = 20, MOST_ROWS = 1000, GUARD = 256 };
static m_real x[MOST_ROWS * m_COLUMNS];
static size_t rows;

typedef struct {
  size_t index;
  aux_status status;
  double first[MOST_ROWS * m_OUTPUTS], second[MOST_ROWS * m_OUTPUTS], codes[MOST_ROWS * 32];
} job;

static aux_status run(job *mine, void *workspace, size_t size) {
#if defined(PREDICT)
  return m_predict(x, rows, (m_real *)mine->first, (m_real *)mine->second, workspace, size);
#else
  aux_status status = m_encode(x, rows, (m_real *)mine->codes, workspace, size);
#if defined(HASH)
  return status ? status : m_hash(x, rows, (unsigned char *)mine->first, workspace, size);
#else
  return status ? status : m_reconstruct(x, rows, (m_real *)mine->first, mine->second, workspace, size);
#endif
#endif
}

static void *work(void *argument) {
  job *mine = argument;
  size_t size = m_workspace_size((size_t[]){rows, 1, 7, 50}[mine->index]);
  char *memory = memset(malloc(mine->index + size + GUARD), 0xff, mine->index + size + GUARD);
  if (run(mine, memory, 16) != AUX_WORKSPACE_TOO_SMALL) abort();
  for (int round = 0; round < ROUNDS; round++) mine->status = run(mine, memory + mine->index, size);
  for (size_t at = 0; at < GUARD; at++)
    if (memory[mine->index + size + at] != (char)0xff) abort();
  free(memory);
  return NULL;
}

int main(void) {
  static job jobs[THREADS];
  pthread_t threads[THREADS];
  rows = fread(x, sizeof(m_real) * m_COLUMNS, MOST_ROWS, stdin);
  for (size_t t = 0; t < THREADS; t++) jobs[t].index = t, pthread_create(&threads[t], NULL, work, &jobs[t]);
  for (size_t t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
  for (size_t t = 0; t < THREADS; t++) {
    if (jobs[t].status != AUX_OK) return (int)jobs[t].status;
    if (memcmp(jobs[t].first, jobs[0].first, sizeof(job) - offsetof(job, first))) return 100;
  }
  fwrite(jobs[0].first, 1, sizeof(job) - offsetof(job, first), stdout);
  return 0;
}
