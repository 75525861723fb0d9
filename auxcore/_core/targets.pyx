"""Targets bound to their loss."""

import numpy as np

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from auxcore._core cimport runtime
from auxcore._core.matrix cimport Matrix, address, aligned_zeros


cdef class Targets:
    """`values` is a Matrix, or class numbers in a contiguous array of integers."""

    def __init__(self, values, Transform transform, int outputs, aux_loss_kind kind, parameter, float smoothing):
        parameters = aligned_zeros(aux_padded(outputs))
        parameters[:outputs] = parameter
        self.held = values, transform, parameters
        self.view.kind, self.view.outputs, self.view.smoothing = kind, outputs, smoothing
        self.view.parameter = <float *>address(parameters)
        self.view.transform = NULL if transform is None else &transform.view
        if isinstance(values, Matrix):
            self.view.targets, self.n_rows = (<Matrix>values).view, values.n_rows
        else:
            self.view.labels, self.view.label_bytes, self.n_rows = address(values), values.itemsize, len(values)

    def row_losses(self, const float[:, ::1] scores, const int64_t[::1] rows):
        """The loss of each of `rows`, given the scores that the loss takes."""
        cdef int outputs = self.view.outputs, width = aux_padded(outputs)
        if scores.shape[0] != rows.shape[0] or scores.shape[1] != outputs:
            raise ValueError("The scores do not match the targets.")
        cdef int row, count, chunk = max(1, min(64, 4096 // width))
        cdef float[::1] room = aligned_zeros(2 * chunk * width + aux_loss_scratch(outputs))
        cdef float[::1] ones = np.ones(chunk, np.float32)
        cdef aux_block padded = aux_block(&room[0], width), delta = aux_block(aux_row(padded, chunk), width)
        cdef double[::1] losses = np.zeros(rows.shape[0])
        cdef int64_t first = 0
        with nogil:
            while first < rows.shape[0]:
                count = min(chunk, rows.shape[0] - first)
                for row in range(count):
                    memcpy(aux_row(padded, row), &scores[first + row, 0], outputs * sizeof(float))
                runtime.kernels().loss(&self.view, aux_selection(&rows[0], first), aux_span(0, count), padded, &ones[0],
                                       delta, &losses[first], aux_row(delta, chunk))
                first += count
        return losses.base
