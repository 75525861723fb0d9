#include "tables.h"

#if defined(__aarch64__)
#define TABLE aux_neon_kernels
#define TABLE_NAME "neon"
#include "../simd/neon.h"
#include "../kernels/table.h"
#endif
