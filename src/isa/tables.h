/* The kernel tables, and the system headers that must be read before a stub changes the compiler's target. */
#include <float.h>
#include <math.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../engine.h"

extern const aux_kernels aux_portable_kernels, aux_avx2_kernels, aux_avx512_kernels, aux_neon_kernels;
