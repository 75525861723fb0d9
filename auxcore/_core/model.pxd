from auxcore._core.engine cimport *
from auxcore._core.matrix cimport Matrix, Transform
from auxcore._core.pace cimport Pace

cdef class Model:
    cdef aux_model view
    cdef readonly Transform transform
    cdef readonly object parameters, levels
    cdef readonly int n_outputs
    cdef double multiplications
    cdef list arrays
    cdef Pace pace
    cdef const float *padded(self, object values) except? NULL
    cdef aux_noise_stack stack(self, object noises) except *
    cdef int check_columns(self, Matrix matrix) except -1
    cdef aux_request request(self, Matrix matrix) except *
    cdef int run(self, aux_request *request, Matrix matrix, object rows, object n_threads) except -1
