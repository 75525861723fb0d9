enum { LANES = 16, REGISTERS = 32 };
#include "vector.h"

INLINE vec vin_register(vec x) {
  __asm__("" : "+v"(x));
  return x;
}
INLINE vec vfma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vload_first(const float *from, int count) {
  return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}
INLINE vec vmax(vec bound, vec x) { return _mm512_max_ps(bound, x); }
INLINE vec vmin(vec bound, vec x) { return _mm512_min_ps(bound, x); }
INLINE vec vsqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec vreciprocal_sqrt_estimate(vec x) { return _mm512_rsqrt14_ps(x); }
#include "newton.h"
INLINE float vsum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float vlargest(vec x) { return _mm512_reduce_max_ps(x); }

INLINE vec vzip_low(vec a, vec b) { return _mm512_unpacklo_ps(a, b); }
INLINE vec vzip_high(vec a, vec b) { return _mm512_unpackhi_ps(a, b); }
INLINE vec veven_quads(vec a, vec b) { return _mm512_shuffle_f32x4(a, b, 0x88); }
INLINE vec vodd_quads(vec a, vec b) { return _mm512_shuffle_f32x4(a, b, 0xDD); }

INLINE void vmultiply_wide(uvec a, uint32_t factor, uvec *high, uvec *low) {
  __m512i by = _mm512_set1_epi32((int)factor), even = _mm512_mul_epu32((__m512i)a, by);
  __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)a, 32), by);
  *high = (uvec)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
  *low = (uvec)_mm512_mask_shuffle_epi32(even, 0xAAAA, odd, _MM_PERM_CDAB);
}
INLINE uvec vswap_like_high(uvec x) { return x; }

/* Through a register: compressing straight to memory is microcoded on Zen 4. */
INLINE int vcompress(vec x, ivec index, float *values, int32_t *indices) {
  __mmask16 kept = _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
  vstore(values, _mm512_mask_compress_ps(x, kept, x));
  vstore_int(indices, (ivec)_mm512_mask_compress_epi32((__m512i)index, kept, (__m512i)index));
  return __builtin_popcount(kept);
}
