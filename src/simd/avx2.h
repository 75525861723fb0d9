enum { LANES = 8, REGISTERS = 16 };
#include "vector.h"

INLINE vec vin_register(vec x) {
  __asm__("" : "+x"(x));
  return x;
}
INLINE vec vfma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vload_first(const float *from, int count) { return _mm256_maskload_ps(from, (__m256i)(vlanes() < count)); }
INLINE vec vmax(vec bound, vec x) { return _mm256_max_ps(bound, x); }
INLINE vec vmin(vec bound, vec x) { return _mm256_min_ps(bound, x); }
INLINE vec vsqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec vreciprocal_sqrt_estimate(vec x) { return _mm256_rsqrt_ps(x); }
#include "newton.h"

INLINE float vsum(vec x) {
  __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}
INLINE float vlargest(vec x) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return half[0] > half[1] ? half[0] : half[1];
}

INLINE vec vzip_low(vec a, vec b) { return _mm256_unpacklo_ps(a, b); }
INLINE vec vzip_high(vec a, vec b) { return _mm256_unpackhi_ps(a, b); }
INLINE vec veven_quads(vec a, vec b) { return _mm256_permute2f128_ps(a, b, 0x20); }
INLINE vec vodd_quads(vec a, vec b) { return _mm256_permute2f128_ps(a, b, 0x31); }

INLINE void vmultiply_wide(uvec a, uint32_t factor, uvec *high, uvec *low) {
  __m256i by = _mm256_set1_epi32((int)factor), even = _mm256_mul_epu32((__m256i)a, by);
  __m256i odd = _mm256_mul_epu32(_mm256_shuffle_epi32((__m256i)a, 0xF5), by);
  *high = (uvec)_mm256_shuffle_ps((vec)even, (vec)odd, 0xDD);
  *low = a * factor;
}
INLINE uvec vswap_like_high(uvec x) { return (uvec)_mm256_shuffle_epi32((__m256i)x, 0xD8); }

/* Entry m packs the positions of m's set bits, a byte each, lowest first. */
#define SET_BELOW(m, i) __builtin_popcount((m) & ((1u << (i)) - 1))
#define PLACE(m, i) (((m) >> (i) & 1ull) * (i) << 8 * SET_BELOW(m, i))
#define ORDER1(m) PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) | PLACE(m, 7)
#define ORDER4(m) ORDER1(m), ORDER1(m + 1), ORDER1(m + 2), ORDER1(m + 3)
#define ORDER16(m) ORDER4(m), ORDER4(m + 4), ORDER4(m + 8), ORDER4(m + 12)
#define ORDER64(m) ORDER16(m), ORDER16(m + 16), ORDER16(m + 32), ORDER16(m + 48)
static const uint64_t compress_order[256] = {ORDER64(0), ORDER64(64), ORDER64(128), ORDER64(192)};

INLINE int vcompress(vec x, ivec index, float *values, int32_t *indices) {
  unsigned kept = 0xFF ^ (unsigned)_mm256_movemask_ps((vec)((ivec)x == 0));
  __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)compress_order[kept]));
  vstore(values, _mm256_permutevar8x32_ps(x, order));
  vstore_int(indices, (ivec)_mm256_permutevar8x32_epi32((__m256i)index, order));
  return __builtin_popcount(kept);
}
