/* The primitives in plain C, four lanes wide, for any CPU. The other instruction sets define the same names. */
enum { LANES = 4, REGISTERS = 16 };
#include "vector.h"

/* Stops the compiler from loading x again for each use. */
INLINE vec vin_register(vec x) { return x; }
INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
/* The first `count` lanes, 0 to LANES, and zeros after them. Nothing past them is read. */
INLINE vec vload_first(const float *from, int count) {
  return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}
/* Both return x where it is NaN. */
INLINE vec vmax(vec bound, vec x) { return vselect(bound > x, bound, x); }
INLINE vec vmin(vec bound, vec x) { return vselect(bound < x, bound, x); }
INLINE vec vsqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
/* Within a few units in the last place, for positive normal x. */
INLINE vec vreciprocal_sqrt(vec x) { return 1.0f / vsqrt(x); }
/* 2 sqrt(x) + addend, for x from 0. The factor saves the other instruction sets a multiplication. */
INLINE vec vtwice_sqrt_plus(vec x, vec addend) { return 2.0f * vsqrt(x) + addend; }
INLINE float vsum(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE float vlargest(vec x) { return fmaxf(fmaxf(x[0], x[2]), fmaxf(x[1], x[3])); }

/* Within each quad of four lanes, interleave the first halves, or the second. */
INLINE vec vzip_low(vec a, vec b) { return (vec){a[0], b[0], a[1], b[1]}; }
INLINE vec vzip_high(vec a, vec b) { return (vec){a[2], b[2], a[3], b[3]}; }
/* Every other quad of a and then b. */
INLINE vec veven_quads(vec a, vec b) { return a; }
INLINE vec vodd_quads(vec a, vec b) { return b; }

/* The two halves of each lane's 64-bit product. The high ones may come with some pairs of lanes swapped. */
INLINE void vmultiply_wide(uvec a, uint32_t factor, uvec *high, uvec *low) {
  for (int i = 0; i < LANES; i++) (*high)[i] = (uint32_t)((uint64_t)a[i] * factor >> 32);
  *low = a * factor;
}
/* Swaps the same pairs. */
INLINE uvec vswap_like_high(uvec x) { return x; }

/* Store the lanes of x that have any bit set, with their indices, and count them. May write LANES entries. */
INLINE int vcompress(vec x, ivec index, float *values, int32_t *indices) {
  int count = 0;
  for (int i = 0; i < LANES; i++) {
    values[count] = x[i], indices[count] = index[i];
    count += ((ivec)x)[i] != 0;
  }
  return count;
}
