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
    Stage *stages
    bint marginalize
    float max_norm
    float *row_weight
    double *row_loss
    double *variance_loss

# What changes from step to step. Each thread has its own copy.
cdef struct Step:
    aux_selection selection
    int rows
    aux_draw draw
    const aux_update *update
    float average_mix

cdef enum:
    FORWARD_ROWS = 256

cdef void catch_up(const Job *job, const Step *step, const aux_team *me, bint everything) noexcept nogil
cdef void train_step(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil
