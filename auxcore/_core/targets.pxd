from auxcore._core.engine cimport *
from auxcore._core.matrix cimport Transform

cdef class Targets:
    cdef aux_loss view
    cdef readonly Py_ssize_t n_rows
    cdef object held
