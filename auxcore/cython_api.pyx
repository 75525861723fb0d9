"""The functions that cython_api.pxd offers to other Cython modules. Each passes its arguments on to the core."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from auxcore._core cimport engine, marginal, runtime
from auxcore._core.marginal cimport marginal_array
from auxcore._core.matrix cimport address
from auxcore._core.model cimport Model

from auxcore.export.description import describe

# The public struct is the engine's, declared with fewer fields.
ctypedef const engine.aux_model *engine_model


cdef object borrow(object model, aux_model *view):
    description = describe(model)
    description.refuse_all_but_numbers("borrow")
    cdef Model core = description.network._model
    cdef engine.aux_model *filled = <engine.aux_model *>view
    filled[0] = core.view
    filled.noise_levels = <float *>address(core.levels)
    filled.output_scale = <double *>address(description.output_scale)
    filled.output_shift = <double *>address(description.output_shift)
    return core, description


cdef int output_count(const aux_model *model) noexcept nogil:
    return (<engine_model>model).layers[(<engine_model>model).n_layers - 1].units


cdef size_t workspace_size(const aux_model *model, size_t rows) noexcept nogil:
    return runtime.c_api().workspace_size(<engine_model>model, rows)


cdef aux_status predict(const aux_model *model, const float *x, size_t rows, float *out, float *variance,
                        void *workspace, size_t size) noexcept nogil:
    return <aux_status>runtime.c_api().predict(<engine_model>model, x, rows, out, variance, workspace, size)


cdef aux_status predict_double(const aux_model *model, const double *x, size_t rows, double *out, double *variance,
                               void *workspace, size_t size) noexcept nogil:
    return <aux_status>runtime.c_api().predict_double(<engine_model>model, x, rows, out, variance, workspace, size)


cdef aux_status sample(const aux_model *model, const float *x, size_t rows, int samples, uint64_t seed, float *out,
                       void *workspace, size_t size) noexcept nogil:
    return <aux_status>runtime.c_api().sample(<engine_model>model, x, rows, samples, seed, out, workspace, size)


cdef int apply_noise(aux_noise_kind kind, const float *u, const float *rate, float *values, int rows, int units,
                     uint64_t seed, uint64_t step) except -1 nogil:
    cdef bint has_rate = kind == AUX_DROPOUT or kind == AUX_KICK
    cdef int row, unit
    if rows < 0 or not 0 < units <= 2**27 or (has_rate and not rate):
        raise ValueError("apply_noise needs from 1 to 2**27 units, rows that are not negative, and a Bernoulli's rates.")
    for unit in range(units if has_rate else 0):
        if not 0 <= rate[unit] <= 1:
            raise ValueError("Every rate must lie from 0 to 1.")

    # The kernels read whole vectors, so u, the rates and one row at a time are copied to padded arrays.
    cdef size_t padded = engine.aux_padded(units), row_bytes = units * sizeof(float)
    cdef float *memory = <float *>calloc(3 * padded, sizeof(float))
    if not memory:
        raise MemoryError()
    memcpy(memory, u, row_bytes)
    if has_rate:
        memcpy(memory + padded, rate, row_bytes)
    cdef engine.aux_noise noise = engine.aux_noise(<engine.aux_noise_kind>kind, memory, memory + padded, NULL)
    cdef engine.aux_noise_stack stack = engine.aux_noise_stack(1, &noise)
    cdef engine.aux_batch batch
    cdef engine.aux_draw draw
    memset(&batch, 0, sizeof(batch))
    memset(&draw, 0, sizeof(draw))
    batch.dense.data = memory + 2 * padded
    draw.random, draw.sampling, draw.mean_dropout_at, draw.seed, draw.step = True, True, -1, seed, step
    for row in range(rows):
        draw.first_row = row
        memcpy(batch.dense.data, values + <size_t>row * units, row_bytes)
        runtime.kernels().corrupt_input(&stack, units, &draw, engine.aux_span(0, 1), &batch)
        memcpy(values + <size_t>row * units, batch.dense.data, row_bytes)
    free(memory)
    return 0


cdef inline marginal_array matrix_of(const double *data, Py_ssize_t columns) noexcept nogil:
    return marginal_array(<void *>data, True, columns, 1)


cdef double marginalized_loss(const double *hidden, const double *weights, const double *bias, const double *target,
                              const double *drop_rate, Py_ssize_t rows, Py_ssize_t units, Py_ssize_t outputs,
                              double *d_hidden, double *d_weights, double *d_bias) except -1 nogil:
    cdef Py_ssize_t unit
    if min(rows, units, outputs) < 1:
        raise ValueError("The marginalized loss needs at least one row, one unit and one output.")
    if not (d_hidden == NULL) == (d_weights == NULL) == (d_bias == NULL):
        raise ValueError("Give all three gradients, or none.")
    for unit in range(units):
        if not 0 <= drop_rate[unit] <= 1:
            raise ValueError("Every drop_rate must lie from 0 to 1.")
    cdef double loss, row_weight = 1.0 / rows
    cdef marginal.marginal_problem problem = marginal.marginal_problem(
        rows, units, outputs, False, matrix_of(hidden, units), matrix_of(weights, outputs), matrix_of(bias, outputs),
        matrix_of(target, outputs), matrix_of(drop_rate, units), marginal_array(&row_weight, True, 0, 0))
    cdef marginal.marginal_gradient gradient = marginal.marginal_gradient(
        matrix_of(d_hidden, units), matrix_of(d_weights, outputs), matrix_of(d_bias, outputs))
    cdef marginal.marginal_status status = marginal.marginalized_loss(&problem, &loss, &gradient if d_bias else NULL, 1)
    if status == marginal.MARGINAL_NO_MEMORY:
        raise MemoryError()
    if status != marginal.MARGINAL_OK:
        raise ValueError("The marginalized loss is not finite: an argument holds NaN, infinity or huge values.")
    return loss
