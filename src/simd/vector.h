/* The vector types, and what the compiler's vector extensions express alike on every instruction set.
 * Each instruction set's header defines LANES and REGISTERS, includes this, and adds the primitives listed in
 * portable.h. */
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))
#ifdef __x86_64__ /* here GCC moves instructions only after it has given out the registers */
#define KEEP_ORDER() (void)0
#else
#define KEEP_ORDER() __asm__ volatile("")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t unaligned_ivec __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE vec vload(const float *from) { return *(const unaligned_vec *)from; }
INLINE void vstore(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE ivec vload_int(const int32_t *from) { return *(const unaligned_ivec *)from; }
INLINE void vstore_int(int32_t *to, ivec x) { *(unaligned_ivec *)to = x; }
INLINE vec vsplat(float x) { return x - (vec){0}; }
INLINE vec vfloat(ivec x) { return __builtin_convertvector(x, vec); }

/* Masks are the results of comparisons: all ones or all zeros in each lane. */
INLINE vec vkeep(ivec mask, vec x) { return (vec)(mask & (ivec)x); }
INLINE vec vselect(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE vec vabs(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE vec vflip_sign(vec x, ivec where_negative) { return (vec)((ivec)x ^ (where_negative & INT32_MIN)); }

INLINE ivec vlanes(void) {
  static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return vload_int(numbers);
}
