#include "tables.h"

#define TABLE aux_portable_kernels
#define TABLE_NAME "portable"
#include "../simd/portable.h"
#include "../kernels/table.h"
