from libc.stddef cimport ptrdiff_t

# A matrix of float32 or float64. Strides count elements; a stride of 0 repeats a value.
cdef struct marginal_array:
    void *data
    bint doubles
    ptrdiff_t row_stride, column_stride

cdef struct marginal_problem:
    ptrdiff_t rows, units, outputs  # each at least 1
    bint rescale                    # whether kept units are divided by 1 - drop_rate
    marginal_array hidden           # (rows, units)
    marginal_array weights          # (units, outputs)
    marginal_array bias             # (1, outputs)
    marginal_array target           # (rows, outputs)
    marginal_array drop_rate        # (1, units), from 0 to 1; below 1 with rescale
    marginal_array row_weight       # (1, rows): the loss is the sum of row_weight times each row's loss

# Written, with the shapes above.
cdef struct marginal_gradient:
    marginal_array hidden, weights, bias

cdef enum marginal_status:
    MARGINAL_OK
    MARGINAL_NOT_FINITE
    MARGINAL_NO_MEMORY

# The expected squared error under dropout, and its gradient unless `gradient` is NULL. Re-entrant.
cdef marginal_status marginalized_loss(const marginal_problem *problem, double *loss,
                                       const marginal_gradient *gradient, int threads) noexcept nogil
