/* What this CPU can run, and its floating-point mode. */
#include "tables.h"

const aux_kernels *aux_kernels_at(int rank) {
#if defined(__x86_64__)
  /* These builtins also check that the operating system saves the wide registers. */
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  if (avx512 && rank-- == 0) return &aux_avx512_kernels;
  if (avx2 && rank-- == 0) return &aux_avx2_kernels;
#elif defined(__aarch64__)
  if (rank-- == 0) return &aux_neon_kernels;
#endif
  return rank == 0 ? &aux_portable_kernels : NULL;
}

#if defined(__x86_64__)
enum { FLUSH_BITS = 0x8040 }; /* flush to zero, and denormals are zero */
static uint64_t read_mode(void) { return _mm_getcsr(); }
static void write_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLUSH_BITS = 1 << 24 };
static uint64_t read_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void write_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
enum { FLUSH_BITS = 0 };
static uint64_t read_mode(void) { return 0; }
static void write_mode(uint64_t mode) { (void)mode; }
#endif

uint64_t aux_flush_denormals(void) {
  uint64_t saved = read_mode();
  write_mode(saved | FLUSH_BITS);
  return saved;
}

void aux_restore_denormals(uint64_t saved) { write_mode(saved); }
