# What a training step works on.

from libc.stdint cimport int32_t, int64_t

from auxcore._core.cuts cimport BackwardCuts, ForwardCuts
from auxcore._core.engine cimport *
from auxcore._core.next_batch cimport batch_fetcher
from auxcore._core.relay cimport block_cut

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
    double work  # of a step, in multiplications of its forward pass
    Split split
    int parts, slice_rows
    Stage *stages  # a set for each crew of threads
    aux_block sums  # by slices, a row of gradients for each part; by panels, two rows of scores
    float *shares  # what a layer's groups leave to be added up
    # A whole team of up to `copies` threads has a set of stages and of shares for each, and boxes: see relay.h.
    int copies
    float *boxes
    ptrdiff_t shares_size, box_size
    bint cores_are_close  # then the team shares one set, and leaves the weights' cache lines alone
    bint timings_are_made_up  # for tests: see runtime.override
    int32_t *tallies  # a run for each thread, with its count of non-zeros in each layer's input
    ptrdiff_t tally_stride
    double *efforts  # a run for each thread, which starts with its mean effort: see balance.pxd
    ptrdiff_t effort_stride
    aux_foreseen foreseen  # the first layer's, for the run under way
    bint marginalize
    float max_norm
    # These have a run for each part.
    float *row_weight
    double *row_loss
    double *variance_loss
    ptrdiff_t row_stride, variance_stride

# What changes from step to step.
cdef struct Step:
    aux_selection selection
    int rows, batch_rows  # they differ in a slice
    aux_draw draw
    const aux_update *update

# One thread's part in one layer, for steps of as many rows and the same cuts: see plan_step.
cdef struct LayerPlan:
    aux_forward forward
    aux_backward backward  # but for the update and the density, which are each step's own
    block_cut input_made
    ForwardCuts forward_cuts
    BackwardCuts backward_cuts
    aux_span rows, units, updated_inputs, updated_units
    aux_span probed_rows, probed_inputs  # this thread's share of the non-zeros to count
    double forward_scale, backward_scale  # from this thread's time to its effort; 0 where the cut cannot move
    bint has_choice_of_tiles, takes_weights, evicts_weights

# All that one thread works with. Its plans point into it, so a copy needs new ones.
cdef struct Worker:
    Job job
    Step step
    aux_team team
    aux_span own_rows  # that it reads, and takes the loss of
    batch_fetcher fetcher
    LayerPlan *plans
    float *scratch
    double effort  # in this step
    double *marks  # the sum of the threads' speeds before each, and of all
    bint can_balance, is_uneven  # the same in every thread

cdef enum:
    FORWARD_ROWS = 256
