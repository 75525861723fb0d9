#include "tables.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,popcnt,prfchw"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,popcnt,prfchw")
#endif

#define TABLE aux_avx512_kernels
#define TABLE_NAME "avx512"
#include "../simd/avx512.h"
#include "../kernels/table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
