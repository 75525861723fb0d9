from libc.stdint cimport int32_t, int64_t

from auxcore._core.engine cimport *

# How threads share a step. Each way has a module of its own.
cdef enum Split:
    WHOLE, BY_SLICES, BY_PANELS

# One layer's buffers.
cdef struct Stage:
    aux_layer layer  # the model's, but with these weights
    float *state
    float *average
    int32_t *missed
    const float *relu_gain
    int input_groups, panel_groups  # see plan_groups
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
    Split split
    int parts, slice_rows
    Stage *stages  # a set for each crew of threads
    aux_block sums  # by slices, a row of gradients for each part; by panels, two rows of scores
    float *shares  # what a layer's groups leave to be added up
    # A whole team of up to `copies` threads has a set of stages and of shares for each, and boxes: see relay.h.
    int copies
    float *boxes
    ptrdiff_t shares_size, box_size
    int32_t *tallies  # a run for each thread, with its count of non-zeros in each layer's input
    ptrdiff_t tally_stride
    bint marginalize
    float max_norm
    # These have a run for each part.
    float *row_weight
    double *row_loss
    double *variance_loss
    ptrdiff_t row_stride, variance_stride

# What changes from step to step. Each thread has its own copy.
cdef struct Step:
    aux_selection selection
    int rows, batch_rows  # they differ in a slice
    aux_draw draw
    const aux_update *update

cdef enum:
    FORWARD_ROWS = 256

cdef size_t plan_groups(Job *job, int batch_size) noexcept
cdef Job job_of_part(const Job *job, int part, int stage_set) noexcept nogil
cdef void read_batch(const Job *job, const Step *step, aux_span rows) noexcept nogil
cdef aux_forward layer_to_run(const Job *job, const Step *step, int l) noexcept nogil
cdef void apply_loss(const Job *job, const Step *step, aux_span rows, float *scratch) noexcept nogil
cdef aux_backward layer_to_run_back(const Job *job, const Step *step, int l) noexcept nogil
cdef aux_backward layer_to_update(const Job *job, const Step *step, int l) noexcept nogil
cdef void catch_up(const Job *job, const Step *step, const aux_team *me, bint everything) noexcept nogil
cdef void train_step(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil
cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil
