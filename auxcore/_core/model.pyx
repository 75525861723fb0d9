"""A network as the kernels see it, and its predictions.

Every call has a workspace of its own, so any number of threads may predict with one model.
"""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport parallel, prange
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

from auxcore._core cimport runtime
from auxcore._core.matrix cimport address, aligned_zeros, as_matrix, is_read_in_place, select
from auxcore._core.team cimport join_team, team_slot, thread_seconds, wall_seconds

from auxcore._rows import BLOCK_CELLS, spans

cnp.import_array()

cdef extern from * nogil:
    int64_t __atomic_fetch_add(int64_t *counter, int64_t amount, int order)
    int __ATOMIC_RELAXED

cdef double BETWEEN_SIGNAL_CHECKS = 0.2  # seconds

# In multiplications, counted as if nothing were skipped.
cdef double WORTH_A_THREAD = 3e6
cdef double WORTH_RELEASING_THE_GIL = 2e5
cdef double WORTH_A_SHARE_OF_THE_WEIGHTS = 4e5
cdef double LONGEST_STRETCH = 1e10  # Ctrl-C waits for it

# Up to here, reading the weights costs more than using them, so threads share the weights and not the rows.
cdef int FEW_ROWS = 32
cdef int STRETCHES_A_THREAD = 32
cdef Py_ssize_t WORTH_CONVERTING_IN_BLOCKS = BLOCK_CELLS


cdef class Model:
    """`layers` holds (inputs, units, activation code, noises, by unit);
    a noise is (kind code, weight, rate, mean gain).

    The weights are read from `parameters`, and the factors on u from `levels`, as they are at each call.
    """

    def __init__(self, layers, input_noises, parameters, levels, Transform transform, variance_ratio):
        self.pace = Pace()
        self.parameters, self.levels, self.transform = parameters, levels, transform
        self.arrays = [aligned_zeros(len(layers) * sizeof(aux_layer), np.uint8)]
        cdef aux_layer *views = <aux_layer *>address(self.arrays[0])
        cdef size_t offset = 0
        for l, (inputs, units, activation, noises, by_unit) in enumerate(layers):
            views[l] = aux_layer(inputs, units, activation, <float *>address(parameters) + offset, self.stack(noises),
                                 by_unit)
            offset += (<size_t>aux_bias_row(inputs, units, by_unit) + 1) * aux_padded(units)
            self.n_outputs = units
        self.multiplications = offset
        self.view.n_layers, self.view.layers = len(layers), views
        self.view.n_columns = views[0].inputs if transform is None else transform.n_columns
        self.view.transform = NULL if transform is None else &transform.view
        self.view.input_noise = self.stack(input_noises)
        self.view.variance_ratio = self.padded(variance_ratio)

    cdef const float *padded(self, object values) except? NULL:
        if values is None:
            return NULL
        array = aligned_zeros(aux_padded(len(values)))
        array[: len(values)] = values
        self.arrays.append(array)
        return <float *>address(array)

    cdef aux_noise_stack stack(self, object noises) except *:
        memory = aligned_zeros(len(noises) * sizeof(aux_noise), np.uint8)
        self.arrays.append(memory)
        cdef aux_noise *views = <aux_noise *>address(memory)
        for i, (kind, weight, rate, mean_gain) in enumerate(noises):
            views[i] = aux_noise(kind, self.padded(weight), self.padded(rate), self.padded(mean_gain))
        return aux_noise_stack(len(noises), views)

    cdef int check_columns(self, Matrix matrix) except -1:
        if matrix.n_columns != self.view.n_columns:
            raise ValueError(
                f"{matrix.name} has {matrix.n_columns} columns, but the network takes {self.view.n_columns}."
            )
        return 0

    cdef aux_request request(self, Matrix matrix) except *:
        cdef aux_request request
        self.check_columns(matrix)
        memset(&request, 0, sizeof(request))
        request.kernels, request.tiles, request.model = runtime.kernels(), runtime.tiles(), &self.view
        request.input, request.samples = matrix.view, 1
        request.draw.mean_dropout_at, request.draw.levels = -1, <float *>address(self.levels)
        return request

    def predict(self, X, n_threads, rows=None, bint raw=False):
        if rows is None and is_large_to_convert(X):
            return self.predict_in_blocks(X, n_threads, raw)
        cdef Matrix matrix = as_matrix(X)
        cdef aux_request request = self.request(matrix)
        cdef cnp.npy_intp[2] shape = [matrix.n_rows if rows is None else len(rows), self.n_outputs]
        out = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT, 0)
        request.raw, request.out = raw, <float *>address(out)
        self.run(&request, matrix, rows, n_threads)
        return out

    def predict_in_blocks(self, X, n_threads, bint raw):
        out = np.empty((len(X), self.n_outputs), np.float32)
        for span in spans(len(X), max(X.shape[1], self.n_outputs)):
            out[span] = self.predict(Matrix(X[span], "X", span.start), n_threads, None, raw)
        return out

    def sample(self, X, n_threads, rows, int count, uint64_t seed, uint64_t first_sample, int64_t first_row=0,
               bint shared_masks=False, bint with_variance=False):
        """Outputs as (count, rows, outputs). With `with_variance`, also the variance from the last hidden layer's
        dropout, which is then not sampled."""
        cdef Matrix matrix = as_matrix(X)
        cdef aux_request request = self.request(matrix)
        out = np.empty((count, matrix.n_rows if rows is None else len(rows), self.n_outputs), np.float32)
        variance = np.zeros_like(out) if with_variance else None
        request.samples, request.sample_stride, request.out = count, out[0].size, <float *>address(out)
        request.draw.random, request.draw.sampling, request.draw.shared_by_rows = True, True, shared_masks
        request.draw.seed, request.draw.step, request.draw.first_row = seed, first_sample, first_row
        if with_variance and self.view.variance_ratio:
            request.variance, request.draw.mean_dropout_at = <float *>address(variance), self.view.n_layers - 1
        self.run(&request, matrix, rows, n_threads)
        return (out, variance) if with_variance else out

    cdef int run(self, aux_request *request, Matrix matrix, object rows, object n_threads) except -1:
        cdef Plan plan
        plan.selection = select(matrix, rows)
        plan.rows, plan.outputs = matrix.n_rows if rows is None else len(rows), self.n_outputs
        if plan.rows == 0:
            return 0
        cdef double work = self.multiplications * plan.rows * request.samples
        cdef int threads, team = 1
        if plan.rows <= FEW_ROWS and request.samples == 1 and runtime.chunk_rows(request) >= plan.rows:
            self.pace.allow(runtime.threads_for(self.multiplications / WORTH_A_SHARE_OF_THE_WEIGHTS, n_threads),
                            runtime.threads_are_forced())
            threads, team = 1, self.pace.threads
        else:
            threads = runtime.threads_for(min(work / WORTH_A_THREAD, plan.rows * request.samples), n_threads)
        cdef int64_t tasks = divide(&plan, request, threads, self.multiplications), first = 0
        plan.tasks = tasks
        plan.stretch = max(1, <int64_t>(tasks * min(LONGEST_STRETCH / work, 1.0 / (STRETCHES_A_THREAD * threads))))
        cdef aux_status status = AUX_OK
        if plan.group > 1:
            request.block_rows = min(runtime.chunk_rows(request), <int64_t>plan.chunk * plan.group)
        plan.workspace_size = runtime.run_size(request, plan.chunk)
        plan.workspaces = <char *>malloc(threads * team * plan.workspace_size)
        if not plan.workspaces:
            raise MemoryError()
        try:
            if tasks == 1 and work < WORTH_RELEASING_THE_GIL:
                status, first = run_task(&plan, request, 0, 0), 1
            elif tasks == 1 and request.samples == 1 and plan.rows <= FEW_ROWS:
                start = wall_seconds()
                status, first = run_together(&plan, request, team), 1
                if team == self.pace.threads:
                    self.pace.record(wall_seconds() - start, plan.rows + FEW_ROWS // 4)
            while first < tasks and status == AUX_OK:
                status = run_for_a_while(&plan, request, &first, threads)
                PyErr_CheckSignals()
        finally:
            free(plan.workspaces)
        if status != AUX_OK:
            matrix.check_cells(self.transform, rows)
            raise ValueError("The network's output overflows float32: the input or the weights are too large.")
        return 0


cdef inline bint is_large_to_convert(object X) except -1:
    """Whether X is an array, such as of float16, that is better converted a block at a time."""
    if not cnp.PyArray_Check(X) or cnp.PyArray_NDIM(X) != 2 or cnp.PyArray_SIZE(X) <= WORTH_CONVERTING_IN_BLOCKS:
        return False
    return not is_read_in_place(np.asarray(X))


# A task is a chunk of rows and a group of samples. A thread that is free takes the next `stretch` tasks.
cdef struct Plan:
    aux_selection selection
    int64_t rows, chunks, tasks, stretch
    int chunk, group, outputs
    char *workspaces
    size_t workspace_size


cdef inline int64_t divide_up(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef int64_t divide(Plan *plan, const aux_request *request, int threads, double multiplications) noexcept:
    """Makes equal tasks, a multiple of `threads` where it can, and returns how many."""
    plan.chunk = plan.chunks = plan.group = 1
    if plan.rows * request.samples == 1:
        return 1
    # A task should be short, but long enough that the layers below the noise share their weights among rows.
    cdef double rows_in_time = LONGEST_STRETCH / multiplications / request.samples
    plan.chunks = divide_up(plan.rows, <int64_t>min(runtime.chunk_rows(request), max(FEW_ROWS, rows_in_time)))
    plan.chunks = divide_up(plan.chunks, threads) * threads
    plan.chunk = divide_up(plan.rows, plan.chunks)
    plan.chunks = divide_up(plan.rows, plan.chunk)
    cdef int64_t groups = <int64_t>(multiplications * plan.chunk * request.samples / LONGEST_STRETCH) + 1
    if plan.chunks % threads:
        groups = divide_up(groups, threads) * threads
    plan.group = divide_up(request.samples, groups)
    return plan.chunks * divide_up(request.samples, plan.group)


cdef aux_status run_task(const Plan *plan, const aux_request *whole, int64_t task, int thread) noexcept nogil:
    cdef aux_request request = whole[0]
    cdef int64_t row = task % plan.chunks * plan.chunk, sample = task // plan.chunks * plan.group
    cdef ptrdiff_t offset = sample * request.sample_stride + row * plan.outputs
    request.samples = min(plan.group, whole.samples - sample)
    request.draw.step += sample
    request.out += offset
    if request.variance:
        request.variance += offset
    return runtime.run(&request, aux_selection(plan.selection.index, row), min(plan.chunk, plan.rows - row),
                       plan.workspaces + thread * plan.workspace_size)


cdef aux_status run_together(const Plan *plan, const aux_request *request, int threads) except *:
    cdef aux_status status
    cdef team_slot *slots = <team_slot *>calloc(threads, sizeof(team_slot))
    if not slots:
        raise MemoryError()
    with nogil, parallel(num_threads=threads):
        run_as(join_team(slots, plan.workspaces), plan, request[0], &status)
    free(slots)
    return status


cdef void run_as(aux_team me, const Plan *plan, aux_request request, aux_status *first_status) noexcept nogil:
    request.team = &me
    cdef aux_status status = run_task(plan, &request, 0, me.index)
    if me.index == 0:
        first_status[0] = status


cdef int run_stretches(const Plan *plan, const aux_request *request, int64_t *next_task, double deadline,
                       int thread) noexcept nogil:
    """Returns how many tasks failed. Every task that is taken is run, so those before `next_task` end up done."""
    cdef int64_t first, task
    cdef int failures = 0
    while True:
        first = __atomic_fetch_add(next_task, plan.stretch, __ATOMIC_RELAXED)
        for task in range(first, min(first + plan.stretch, plan.tasks)):
            failures += run_task(plan, request, task, thread) != AUX_OK
        if failures or first + plan.stretch >= plan.tasks or wall_seconds() > deadline:
            return failures


cdef aux_status run_for_a_while(const Plan *plan, const aux_request *request, int64_t *next_task, int threads) noexcept:
    cdef int thread, failures = 0, busy = min(threads, plan.tasks - next_task[0])
    cdef double start = wall_seconds(), worked = 0, cpu_start
    for thread in prange(threads, nogil=True, num_threads=threads):
        cpu_start = thread_seconds()
        failures += run_stretches(plan, request, next_task, start + BETWEEN_SIGNAL_CHECKS, thread)
        worked += thread_seconds() - cpu_start
    runtime.report_stall(threads, wall_seconds() - start, worked / busy)
    return AUX_OUTPUT_NOT_FINITE if failures else AUX_OK
