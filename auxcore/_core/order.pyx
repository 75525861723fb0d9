"""The order of an epoch's rows."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

ctypedef fused row_number:
    uint32_t
    int64_t


def shuffle(order, uint64_t seed, uint64_t epoch):
    """Fisher-Yates on SplitMix64, in place. NumPy's shuffle would take a tenth of a small network's epoch."""
    if order.itemsize == 4:  # Cython's own choice of type takes as long as a step of such a network
        swap_rows[uint32_t](order, mixed(mixed(seed) + epoch))
    else:
        swap_rows[int64_t](order, mixed(mixed(seed) + epoch))


cdef void swap_rows(row_number[::1] order, uint64_t state) noexcept:
    cdef int64_t i, j
    for i in range(order.shape[0]):
        state += 0x9E3779B97F4A7C15ULL
        j = <int64_t>(<int64_t>(mixed(state) >> 12) * 2.0**-52 * (i + 1))
        order[i], order[j] = order[j], order[i]


cdef inline uint64_t mixed(uint64_t x) noexcept:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31
