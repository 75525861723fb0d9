cimport numpy as cnp

from auxcore._core.engine cimport *

cdef class Matrix:
    cdef aux_matrix view
    cdef readonly object source
    cdef readonly str name
    cdef readonly Py_ssize_t n_rows, n_columns, first_row
    cdef double entries_a_row  # on average, if it is sparse
    cdef object arrays
    cdef int view_dense(self, object X) except -1
    cdef int view_sparse(self, object X) except -1

cdef class Transform:
    cdef aux_transform view
    cdef readonly int n_columns, n_inputs
    cdef object arrays

cpdef bint is_read_in_place(object X) noexcept
cdef Matrix as_matrix(object X)
cdef aux_selection select(Matrix matrix, object rows) except *

cdef inline void *address(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray>array)

cpdef cnp.ndarray aligned_zeros(size_t count, object dtype=*)
