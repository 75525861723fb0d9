/* The threads of one pass: how they split work and wait for each other.
 *
 * OpenMP starts them, but its barrier spins for milliseconds, which starves a busy machine. Ours spins briefly and
 * then yields. Each thread writes only its own cache line. */
#ifndef AUX_TEAM_H
#define AUX_TEAM_H

#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "engine.h"

#ifdef _OPENMP
#include <omp.h>
enum { HAS_OPENMP = 1 };
#else
enum { HAS_OPENMP = 0 };
#define omp_get_max_threads() 1
#define omp_get_num_threads() 1
#define omp_get_thread_num() 0
#endif

/* Two cache lines, since CPUs fetch them in pairs. */
typedef struct {
  _Atomic uint64_t rounds;
  double seconds_worked; /* CPU time, once its thread is done */
  char padding[112];
} team_slot;

static inline double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
static inline double wall_seconds(void) { return seconds_on(CLOCK_MONOTONIC); }
static inline double thread_seconds(void) { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

static inline void pause_or_yield(int *spins) {
  enum { SPINS = 256 };
  if (*spins >= SPINS) {
    sched_yield();
    return;
  }
  ++*spins;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* A dissemination barrier: in each round a thread hears from one other, and so from twice as many as before. */
static inline void team_wait(const aux_team *me) {
  team_slot *slots = me->slots;
  for (int distance = 1, spins = 0; distance < me->size; distance *= 2) {
    _Atomic uint64_t *own = &slots[me->index].rounds, *other = &slots[(me->index + distance) % me->size].rounds;
    uint64_t round = atomic_load_explicit(own, memory_order_relaxed) + 1;
    atomic_store_explicit(own, round, memory_order_release);
    while (atomic_load_explicit(other, memory_order_acquire) < round) pause_or_yield(&spins);
  }
}

/* Whether a barrier is as quick as where all cores share a cache. A virtual machine is not told that, and its host may
 * move it at any time. */
static inline bool meets_quickly(const aux_team *me) {
  enum { MEETINGS = 16, QUICK_NANOSECONDS = 200 };
  const team_slot *own = (team_slot *)me->slots + me->index;
  team_wait(me), team_wait(me); /* after one, a thread may still be on its way back from yielding */
  const uint64_t first_round = own->rounds;
  const double start = wall_seconds();
  for (int meeting = 0; meeting < MEETINGS; meeting++) team_wait(me);
  return 1e9 * (wall_seconds() - start) < (double)(own->rounds - first_round) * QUICK_NANOSECONDS;
}

/* The calling thread's place in the OpenMP team. `slots` starts as zeros. */
static inline aux_team join_team(team_slot *slots, void *first_workspace) {
  return (aux_team){omp_get_thread_num(), omp_get_num_threads(), first_workspace, team_wait, slots};
}

/* Splits a team into `crews` smaller ones, which wait on a second set of slots. Sets the caller's crew's number. */
static inline aux_team join_crew(const aux_team *me, int crews, int *crew) {
  *crew = aux_part_of(me->index, me->size, crews);
  aux_span members = aux_share(me->size, 1, *crew, crews);
  team_slot *slots = (team_slot *)me->slots + me->size + members.begin;
  return (aux_team){me->index - members.begin, members.end - members.begin, NULL, team_wait, slots};
}

/* The largest divisor of `threads` that shares a layer's panels evenly enough; the other factor splits the other axis,
 * and that sends weights between cores. The fewer the rows, the more imbalance is worth avoiding that. */
static inline int panel_ways(int units, int rows, int threads) {
  double tolerance = 1.1 + 24.0 / aux_max(rows, 48);
  for (int parts = threads; parts > 1; parts--) {
    if (threads % parts) continue;
    int largest = 0;
    for (int part = 0; part < parts; part++) {
      aux_span share = aux_share(units, AUX_PANEL, part, parts);
      largest = aux_max(largest, share.end - share.begin);
    }
    if ((double)largest * parts <= tolerance * units) return parts;
  }
  return 1;
}

#endif
