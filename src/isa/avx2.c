#include "tables.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,popcnt,prfchw"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,popcnt,prfchw")
#endif

#define TABLE aux_avx2_kernels
#define TABLE_NAME "avx2"
#include "../simd/avx2.h"
#include "../kernels/table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
