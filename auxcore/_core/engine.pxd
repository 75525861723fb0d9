# The C declarations. src/auxcore.h and src/engine.h document them.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "engine.h" nogil:
    enum:
        AUX_PAD, AUX_PANEL, AUX_THIN_UNITS, AUX_MAX_STACK, AUX_PROBED_ROWS, AUX_MOST_FORESEEN_STEPS
    ctypedef enum aux_activation:
        AUX_IDENTITY, AUX_RELU
    ctypedef enum aux_noise_kind:
        AUX_DROPOUT
    ctypedef enum aux_status:
        AUX_OK, AUX_INPUT_NOT_FINITE, AUX_OUTPUT_NOT_FINITE
    ctypedef enum aux_tiles:
        AUX_TILES_AUTO
    ctypedef enum aux_optimizer:
        AUX_STORE_GRADIENT, AUX_ADAM
    ctypedef enum aux_loss_kind:
        AUX_SOFTMAX_ENTROPY

    ctypedef struct aux_noise:
        aux_noise_kind kind
        const float *weight
        const float *rate
        const float *mean_gain
    ctypedef struct aux_noise_stack:
        int count
        const aux_noise *noises
    ctypedef struct aux_layer:
        int inputs, units
        aux_activation activation
        const float *weights
        aux_noise_stack noise
        bint by_unit
    ctypedef struct aux_transform:
        const int32_t *source
        const double *shift
        const double *scale
        const float *low
        const float *high
        const float *fill
        const int32_t *indicator
        int keeps_zeros
    ctypedef struct aux_model:
        int n_columns, n_layers
        const aux_layer *layers
        const aux_transform *transform
        aux_noise_stack input_noise
        const float *variance_ratio
        const float *noise_levels
        const double *output_scale
        const double *output_shift

    ctypedef struct aux_span:
        int begin, end
    ctypedef struct aux_block:
        float *data
        ptrdiff_t stride
    ctypedef struct aux_lists:
        int32_t *begin
        int32_t *end
        int32_t *index
        float *value
    ctypedef struct aux_batch:
        aux_block dense
        aux_lists lists
    ctypedef enum aux_cell_type:
        AUX_FLOAT32, AUX_FLOAT64
        AUX_BOOL, AUX_INT8, AUX_UINT8, AUX_INT16, AUX_UINT16, AUX_INT32, AUX_UINT32, AUX_INT64, AUX_UINT64
    ctypedef struct aux_matrix:
        const void *data
        const void *indices
        const void *indptr
        ptrdiff_t row_stride, column_stride
        aux_cell_type cells
        bint wide_indices
        int longest_row
    ctypedef struct aux_selection:
        const int64_t *index
        int64_t first
    ctypedef struct aux_draw:
        bint random, sampling, shared_by_rows
        int mean_dropout_at
        uint64_t seed, step
        uint32_t first_row
        const float *levels
    ctypedef struct aux_forward:
        const aux_layer *layer
        int position
        bint raw
        aux_tiles tiles
        const aux_draw *draw
        aux_batch input
        aux_span only_inputs
        aux_block output, slope
    ctypedef struct aux_update:
        aux_optimizer kind
        float rate, keep, beta1, beta2, epsilon, mix
        bint nesterov, adds
    ctypedef struct aux_foreseen:
        uint32_t *uses
        const aux_update *updates
        int steps
    ctypedef struct aux_backward:
        int inputs, units, rows
        bint by_unit
        float density
        aux_tiles tiles
        float *weights
        float *average
        float *state
        int32_t *missed
        aux_foreseen foreseen
        const aux_update *update
        aux_batch input
        aux_block delta, input_delta
        const float *relu_gain
        int groups
        aux_block shares
        const float *variance_ratio
        const float *row_weight
        double *variance_loss
    ctypedef struct aux_loss:
        aux_loss_kind kind
        int outputs
        bint has_slope
        float smoothing
        const float *parameter
        const void *labels
        int label_bytes
        aux_matrix targets
        const aux_transform *transform
    ctypedef struct aux_kernels:
        const char *name
        bint gather(const aux_model *, const aux_matrix *, aux_selection, aux_span, const aux_batch *) noexcept nogil
        void corrupt_input(const aux_noise_stack *, int, const aux_draw *, aux_span, const aux_batch *) noexcept nogil
        void forward(const aux_forward *, aux_span, aux_span, float *) noexcept nogil
        void partial_scores(const aux_forward *, aux_span, aux_span, aux_block) noexcept nogil
        void add_scores(const aux_forward *, aux_span, aux_block, int, int) noexcept nogil
        void activate(const aux_forward *, aux_span, aux_span) noexcept nogil
        void loss(const aux_loss *, aux_selection, aux_span, aux_block, const float *, aux_block, double *, float *) noexcept nogil
        int count_nonzeros(aux_block, aux_span, aux_span) noexcept nogil
        void backward(const aux_backward *, aux_span, aux_span, float *) noexcept nogil
        void finish_deltas(const aux_backward *, aux_span) noexcept nogil
        void catch_up(const aux_backward *, aux_span, aux_span, bint) noexcept nogil
        void foresee(const aux_backward *, aux_span) noexcept nogil
        void go_to_first_uses(const aux_backward *, aux_span, aux_span) noexcept nogil
        void apply_gradients(const aux_backward *, aux_span, aux_span, aux_block, int) noexcept nogil
        void limit_norms(const aux_backward *, aux_span, float) noexcept nogil
        float largest_weight(const float *, size_t) noexcept nogil
        void philox(uint32_t *, uint64_t) noexcept nogil
    ctypedef struct aux_team:
        int index, size
        void *slots
    ctypedef struct aux_request:
        const aux_kernels *kernels
        const aux_model *model
        aux_tiles tiles
        aux_matrix input
        aux_draw draw
        int samples, block_rows
        bint raw
        float *out
        float *variance
        ptrdiff_t sample_stride
        const aux_team *team

    # Linked into runtime.pyx alone, which passes them on.
    const aux_kernels *aux_kernels_at(int rank)
    uint64_t aux_flush_denormals()
    void aux_restore_denormals(uint64_t saved)
    int aux_chunk_rows(const aux_request *)
    size_t aux_run_size(const aux_request *, int rows)
    aux_status aux_run(const aux_request *, aux_selection, int rows, void *workspace)
    size_t aux_workspace_size(const aux_model *, size_t rows)
    aux_status aux_predict(const aux_model *, const float *, size_t, float *, float *, void *, size_t)
    aux_status aux_predict_double(const aux_model *, const double *, size_t, double *, double *, void *, size_t)
    aux_status aux_sample(const aux_model *, const float *, size_t, int, uint64_t, float *, void *, size_t)

    int aux_padded(int n)
    ptrdiff_t aux_stride(int n)
    int aux_bias_row(int inputs, int units, bint by_unit)
    bint aux_streams_weights(int inputs, int units)
    float aux_density(int nonzeros, int rows, int units)
    aux_span aux_share(int count, int grain, int part, int parts)
    int aux_state_slots(aux_optimizer kind)
    float *aux_row(aux_block block, int row)
    int64_t aux_selected(aux_selection selection, int row)
    size_t aux_panel_offset(int inputs, int first)
    size_t aux_forward_scratch(int rows, int listed_inputs)
    size_t aux_loss_scratch(int outputs)
    size_t aux_backward_scratch(int rows)
    bint aux_input_stays_sparse(const aux_model *, const aux_matrix *, bint random)
    size_t aux_input_size(const aux_model *, const aux_matrix *, bint random, int rows)
    aux_batch aux_input_batch(const aux_model *, const aux_matrix *, bint random, int rows, float *memory)
