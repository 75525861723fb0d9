"""Targets bound to their loss."""

import numpy as np

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from auxcore._core cimport runtime
from auxcore._core.matrix cimport Matrix, address, aligned_zeros


cdef class Targets:
    """`values` is a Matrix, or contiguous int32 class numbers."""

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
            self.view.labels, self.n_rows = <int32_t *>address(values), len(values)

    def row_losses(self, const float[:, ::1] scores, const int64_t[::1] rows):
        """The loss of each of `rows`, given the scores that the loss takes."""
        cdef int outputs = self.view.outputs, width = aux_padded(outputs)
        if scores.shape[0] != rows.shape[0] or scores.shape[1] != outputs:
            raise ValueError("The scores do not match the targets.")
        cdef float[::1] room = aligned_zeros(3 * width)
        cdef double[::1] losses = np.zeros(rows.shape[0])
        cdef float one = 1
        cdef int64_t row
        with nogil:
            for row in range(rows.shape[0]):
                memcpy(&room[0], &scores[row, 0], outputs * sizeof(float))
                runtime.kernels().loss(&self.view, aux_selection(&rows[0], row), aux_span(0, 1), aux_block(&room[0], 0),
                                       &one, aux_block(&room[width], 0), &losses[row], &room[2 * width])
        return losses.base
