enum { LANES = 4, REGISTERS = 32 };
#include "vector.h"

INLINE vec vin_register(vec x) {
  __asm__("" : "+w"(x));
  return x;
}
INLINE vec vfma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vload_first(const float *from, int count) {
  vec x = {0};
  UNROLL for (int i = 0; i < LANES; i++) x[i] = i < count ? from[i] : 0;
  return x;
}
INLINE vec vmax(vec bound, vec x) { return vmaxq_f32(bound, x); }
INLINE vec vmin(vec bound, vec x) { return vminq_f32(bound, x); }
INLINE vec vsqrt(vec x) { return vsqrtq_f32(x); }
INLINE float vsum(vec x) { return vaddvq_f32(x); }
INLINE float vlargest(vec x) { return vmaxvq_f32(x); }
INLINE vec vzip_low(vec a, vec b) { return vzip1q_f32(a, b); }
INLINE vec vzip_high(vec a, vec b) { return vzip2q_f32(a, b); }
INLINE vec veven_quads(vec a, vec b) { return a; }
INLINE vec vodd_quads(vec a, vec b) { return b; }

/* Arm's estimate has 8 bits, so it takes one step of its own before the shared one. */
INLINE vec vreciprocal_sqrt_estimate(vec x) {
  vec y = vrsqrteq_f32(x);
  return y * (vec)vrsqrtsq_f32(x * y, y);
}
#include "newton.h"

INLINE void vmultiply_wide(uvec a, uint32_t factor, uvec *high, uvec *low) {
  uint32x4_t first = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(a), factor));
  uint32x4_t second = vreinterpretq_u32_u64(vmull_high_n_u32(a, factor));
  *high = vuzp2q_u32(first, second);
  *low = vuzp1q_u32(first, second);
}
INLINE uvec vswap_like_high(uvec x) { return x; }

INLINE int vcompress(vec x, ivec index, float *values, int32_t *indices) {
  enum { A = 0x03020100, B = 0x07060504, C = 0x0B0A0908, D = 0x0F0E0D0C }; /* the bytes of each lane */
  static const uint32_t orders[16][4] = {{A},    {A},       {B},       {A, B},       {C},    {A, C},
                                         {B, C}, {A, B, C}, {D},       {A, D},       {B, D}, {A, B, D},
                                         {C, D}, {A, C, D}, {B, C, D}, {A, B, C, D}};
  /* One sum gives the mask in its low four bits and the count above them. */
  unsigned tally = vaddvq_u32((uvec)((ivec)x != 0) & (uvec){17, 18, 20, 24});
  uint8x16_t order = vreinterpretq_u8_u32(vld1q_u32(orders[tally & 15]));
  vstore(values, (vec)vqtbl1q_u8((uint8x16_t)x, order));
  vstore_int(indices, (ivec)vqtbl1q_u8((uint8x16_t)index, order));
  return (int)(tally >> 4);
}
