from libc.stdint cimport int32_t, int64_t

from auxcore._core.engine cimport *

# One layer's buffers.
cdef struct Stage:
    float *weights
    float *state
    float *average
    int32_t *missed
    const float *relu_gain
    aux_batch input
    aux_block output, delta

# What stays the same through an epoch.
cdef struct Job:
    const aux_kernels *kernels
    aux_tiles tiles
    const aux_model *model
    aux_matrix input
    aux_loss loss
    const float *sample_weight
    Stage *stages  # a set for each part
    int parts, slice_rows  # see slices.pyx; no parts means whole batches
    aux_block gradients  # a row for each part, laid out like the parameters
    bint marginalize
    float max_norm
    float *row_weight
    double *row_loss
    double *variance_loss  # a run of variance_stride for each part
    int variance_stride

# What changes from step to step. Each thread has its own copy.
cdef struct Step:
    aux_selection selection
    int rows, batch_rows  # they differ in a slice
    aux_draw draw
    const aux_update *update

cdef enum:
    FORWARD_ROWS = 256

cdef aux_backward layer_to_update(const Job *job, const Step *step, int l) noexcept nogil
cdef void catch_up(const Job *job, const Step *step, const aux_team *me, bint everything) noexcept nogil
cdef void train_step(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil
cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil
