# cython: language_level=3
"""What a user's extension might look like."""

import numpy as np

from auxcore cimport cython_api as aux


cdef class Embedded:
    cdef aux.aux_model view
    cdef object owner

    def __init__(self, model):
        self.owner = aux.borrow(model, &self.view)

    def run(self, str what, rows, int samples=1, seed=0):
        cdef size_t n = len(rows), size = aux.workspace_size(&self.view, n)
        cdef unsigned long long key = seed
        out = np.empty((max(samples, 2), n, aux.output_count(&self.view)), rows.dtype)
        cdef size_t x = rows.ctypes.data, first = out[0].ctypes.data, second = out[1].ctypes.data
        memory = bytearray(size)
        cdef char *workspace = memory
        cdef bint sampling = what == "sample", doubles = rows.dtype == np.float64
        with nogil:
            if sampling:
                status = aux.sample(&self.view, <float *>x, n, samples, key, <float *>first, workspace, size)
            elif doubles:
                status = aux.predict_double(&self.view, <double *>x, n, <double *>first, <double *>second, workspace, size)
            else:
                status = aux.predict(&self.view, <float *>x, n, <float *>first, <float *>second, workspace, size)
        if status != aux.AUX_OK:
            raise ValueError(f"status {<int>status}")
        return out


cdef size_t address(array):
    return 0 if array is None else array.ctypes.data


def apply_noise(int kind, u, rate, values, int seed, int step):
    cdef size_t weights = address(u), rates = address(rate), data = address(values)
    cdef int rows = len(values), units = len(u)
    with nogil:
        aux.apply_noise(<aux.aux_noise_kind>kind, <float *>weights, <float *>rates, <float *>data, rows, units, seed, step)


def marginalized_loss(*arrays):
    """The five arguments, then the three gradients."""
    cdef double *a[8]
    cdef double loss
    cdef int rows = len(arrays[0]), units = len(arrays[1]), outputs = len(arrays[2])
    for index in range(8):
        a[index] = <double *>address(arrays[index])
    with nogil:
        loss = aux.marginalized_loss(a[0], a[1], a[2], a[3], a[4], rows, units, outputs, a[5], a[6], a[7])
    return loss
