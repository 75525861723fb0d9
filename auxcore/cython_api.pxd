# auxcore for other Cython modules. Put auxcore.get_include() on the include path; there is nothing to link.
# src/auxcore.h documents the C types. All arrays are row-major, and any number of threads may call at once.

from libc.stdint cimport uint64_t

cdef extern from "auxcore.h" nogil:
    ctypedef struct aux_model:
        int n_columns
    ctypedef enum aux_status:
        AUX_OK, AUX_INPUT_NOT_FINITE, AUX_OUTPUT_NOT_FINITE, AUX_WORKSPACE_TOO_SMALL
    ctypedef enum aux_noise_kind:
        AUX_DROPOUT, AUX_KICK, AUX_GAUSSIAN, AUX_UNIFORM

# Points `view` at a Network, a classifier or a regressor, without copying its weights. The view is valid for as long as
# you hold the object that is returned.
cdef object borrow(object model, aux_model *view)

cdef int output_count(const aux_model *model) noexcept nogil

# Bytes that do `rows` rows at full speed. The size for one row serves any number, more slowly.
cdef size_t workspace_size(const aux_model *model, size_t rows) noexcept nogil

# `out` is rows x outputs. `variance` is NULL, or gets the closed-form variance of the last hidden layer's dropout.
cdef aux_status predict(const aux_model *model, const float *x, size_t rows, float *out, float *variance,
                        void *workspace, size_t size) noexcept nogil
cdef aux_status predict_double(const aux_model *model, const double *x, size_t rows, double *out, double *variance,
                               void *workspace, size_t size) noexcept nogil

# Outputs with all noise drawn, as samples x rows x outputs: those of Network.sample with the same seed.
cdef aux_status sample(const aux_model *model, const float *x, size_t rows, int samples, uint64_t seed, float *out,
                       void *workspace, size_t size) noexcept nogil

# Applies one auxiliary neuron to `values` (rows x units) in place. `u` and `rate` have one entry per unit.
# AUX_DROPOUT zeroes a unit with probability `rate` and otherwise multiplies it by `u`; AUX_KICK adds `u` with probability
# `rate`; AUX_GAUSSIAN and AUX_UNIFORM add `u` times a standard normal or a uniform on (-1, 1), and ignore `rate`.
# Each pair of seed and step gives other numbers.
cdef int apply_noise(aux_noise_kind kind, const float *u, const float *rate, float *values, int rows, int units,
                     uint64_t seed, uint64_t step) except -1 nogil

# auxcore.marginalized_loss of hidden (rows x units), weights (units x outputs), bias (outputs), target (rows x outputs) and
# drop_rate (units). The three gradients have the shapes of the first three; give all of them, or three NULLs.
cdef double marginalized_loss(const double *hidden, const double *weights, const double *bias, const double *target,
                              const double *drop_rate, Py_ssize_t rows, Py_ssize_t units, Py_ssize_t outputs,
                              double *d_hidden, double *d_weights, double *d_bias) except -1 nogil
