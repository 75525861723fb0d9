from libc.stdint cimport uint64_t

from auxcore._core.engine cimport *

cdef const aux_kernels *kernels() noexcept nogil
cdef aux_tiles tiles() noexcept nogil
cdef uint64_t flush_denormals() noexcept nogil
cdef void restore_denormals(uint64_t saved) noexcept nogil
cdef int chunk_rows(const aux_request *request) noexcept nogil
cdef size_t run_size(const aux_request *request, int rows) noexcept nogil
cdef aux_status run(const aux_request *request, aux_selection selection, int rows, void *workspace) noexcept nogil

# The functions of auxcore.h, for the public Cython interface.
ctypedef struct public_functions:
    size_t (*workspace_size)(const aux_model *, size_t) noexcept nogil
    aux_status (*predict)(const aux_model *, const float *, size_t, float *, float *, void *, size_t) noexcept nogil
    aux_status (*predict_double)(const aux_model *, const double *, size_t, double *, double *, void *, size_t) noexcept nogil
    aux_status (*sample)(const aux_model *, const float *, size_t, int, uint64_t, float *, void *, size_t) noexcept nogil
cdef public_functions c_api() noexcept nogil

cdef int threads_for(double worthwhile, object n_threads) except -1
cdef void report_stall(int threads, double seconds, double worked) noexcept
cdef bint threads_are_forced() noexcept
cdef bint timings_are_made_up() noexcept nogil
