"""The expected squared error under dropout, and its gradient, for a caller's own arrays.

With m_i and s_i the mean and the variance of unit i's mask, and u_r a row's weight:

    error_rk = (bias_k - target_rk) + sum_i h_ri m_i w_ik        spread_i = s_i sum_k w_ik^2
    loss     = sum_r u_r (sum_k error_rk^2 + sum_i h_ri^2 spread_i)
    d/dh_ri  = 2 u_r (sum_k error_rk m_i w_ik + h_ri spread_i)
    d/dw_ik  = m_i correlation_ik + s_i w_ik activity_i
    where correlation_ik = sum_r 2 u_r error_rk h_ri  and  activity_i = sum_r 2 u_r h_ri^2.

`hidden` is cut into parts by rows or by units, and each part keeps its own sums along the other side. The cut depends
on the shape alone and parts are added in order, so the thread count changes no bit.
"""

cimport numpy as cnp
from cython.parallel cimport prange, threadid
from libc.math cimport isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from auxcore._core cimport runtime

cnp.import_array()

cdef extern from "marginal_loops.h" nogil:
    void __builtin_prefetch(const void *address)
    double sum_products(int n, const double *h, const double *factor)
    double sum_squares(int n, const double *h, const double *factor)
    void read_floats(int n, const float *source, ptrdiff_t stride, double *to)
    void read_doubles(int n, const double *source, ptrdiff_t stride, double *to)
    bint write_floats(int n, const double *source, float *to, ptrdiff_t stride)
    bint write_doubles(int n, const double *source, double *to, ptrdiff_t stride)
    void mask_moments(int n, const double *rate, bint rescale, double *mean, double *variance)
    void fold_weights(int n, const double *w, const double *mean, const double *variance, double *expected,
                      double *spread)
    void start_gradient(int n, double factor, const double *h, const double *spread, double *d_hidden, double *activity)
    void add_error_gradient(int n, double error, const double *h, const double *expected, double *d_hidden,
                            double *correlation)
    void weight_gradient(int n, const double *w, const double *mean, const double *variance, const double *correlation,
                         const double *activity, double *d_weights)

cdef enum:
    BLOCK = 512  # units whose factors stay in the first cache
    CHUNK = 64   # rows that stay in cache from their errors to their gradient
    MAX_PARTS = 64
    MAX_PARTIAL_SUMS = 4194304  # doubles, over all parts

cdef double WORTH_A_THREAD = 2e5  # cells times outputs

cdef struct Span:
    ptrdiff_t begin, end

# A block of units and one thread's room to work on it. `expected` and `unit_sums` have BLOCK columns.
cdef struct Block:
    ptrdiff_t first
    int count
    double *mean
    double *variance
    double *spread
    double *values
    double *result
    double *expected   # m_i w_ik, a row for each output
    double *unit_sums  # a row of correlations for each output, then the activity

cdef struct Job:
    const marginal_problem *problem
    const marginal_gradient *gradient
    ptrdiff_t width  # outputs + 1
    int parts
    double *blocks   # by thread
    double *totals   # by part: d/dbias, then the loss
    double *sums     # by part


cdef inline ptrdiff_t divide_up(ptrdiff_t a, ptrdiff_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Span share(ptrdiff_t count, ptrdiff_t grain, int part, int parts) noexcept nogil:
    cdef ptrdiff_t grains = divide_up(count, grain)
    return Span(grains * part // parts * grain, min(count, grains * (part + 1) // parts * grain))


cdef inline double cell(marginal_array array, ptrdiff_t row, ptrdiff_t column) noexcept nogil:
    cdef ptrdiff_t at = row * array.row_stride + column * array.column_stride
    return (<double *>array.data)[at] if array.doubles else (<float *>array.data)[at]


cdef inline marginal_array transposed(marginal_array array) noexcept nogil:
    return marginal_array(array.data, array.doubles, array.column_stride, array.row_stride)


cdef inline const double *read(marginal_array array, ptrdiff_t row, const Block *block) noexcept nogil:
    """The block's part of a row, in place if it can be, and otherwise in `block.values`."""
    cdef ptrdiff_t at = row * array.row_stride + block.first * array.column_stride
    if not array.doubles:
        read_floats(block.count, <float *>array.data + at, array.column_stride, block.values)
    elif array.column_stride != 1:
        read_doubles(block.count, <double *>array.data + at, array.column_stride, block.values)
    else:
        return <double *>array.data + at
    return block.values


cdef inline const double *read_hidden(const Job *job, ptrdiff_t row, Span rows, const Block *block) noexcept nogil:
    """A block's runs lie a row apart, too far for the CPU to foresee the next one."""
    cdef marginal_array array = job.problem.hidden
    cdef ptrdiff_t size = 8 if array.doubles else 4, line
    if job.problem.units > BLOCK and array.column_stride == 1 and row + 2 < rows.end:
        for line in range(divide_up(block.count * size, 64)):
            __builtin_prefetch(<char *>array.data + ((row + 2) * array.row_stride + block.first) * size + 64 * line)
    return read(array, row, block)


cdef inline bint write(marginal_array array, ptrdiff_t row, ptrdiff_t first, int count,
                       const double *values) noexcept nogil:
    cdef ptrdiff_t at = row * array.row_stride + first * array.column_stride
    if array.doubles:
        return write_doubles(count, values, <double *>array.data + at, array.column_stride)
    return write_floats(count, values, <float *>array.data + at, array.column_stride)


cdef inline ptrdiff_t block_size(const Job *job) noexcept nogil:
    return (4 + 2 * job.width) * BLOCK


cdef Block open_block(const Job *job, int thread, ptrdiff_t first) noexcept nogil:
    cdef const marginal_problem *problem = job.problem
    cdef double *room = job.blocks + thread * block_size(job)
    cdef Block block = Block(first, min(<ptrdiff_t>BLOCK, problem.units - first), room, room + BLOCK, room + 2 * BLOCK,
                             room + 3 * BLOCK, room + 4 * BLOCK, room + 5 * BLOCK, room + (4 + job.width) * BLOCK)
    cdef ptrdiff_t k
    mask_moments(block.count, read(problem.drop_rate, 0, &block), problem.rescale, block.mean, block.variance)
    memset(block.spread, 0, block.count * sizeof(double))
    for k in range(problem.outputs):
        fold_weights(block.count, read(transposed(problem.weights), k, &block), block.mean, block.variance,
                     block.expected + k * BLOCK, block.spread)
    return block


cdef void add_moments(const Job *job, int thread, Span rows, Span units, double *moments) noexcept nogil:
    """Adds the units' share of each row's mean outputs, and then of its summed variance."""
    cdef ptrdiff_t b, row, k, outputs = job.problem.outputs
    cdef const double *h
    cdef double *sums
    cdef Block block
    for b in range(units.begin // BLOCK, divide_up(units.end, BLOCK)):
        block = open_block(job, thread, b * BLOCK)
        for row in range(rows.begin, rows.end):
            h, sums = read_hidden(job, row, rows, &block), moments + (row - rows.begin) * job.width
            for k in range(outputs):
                sums[k] += sum_products(block.count, h, block.expected + k * BLOCK)
            sums[outputs] += sum_squares(block.count, h, block.spread)


cdef void moments_to_errors(const Job *job, Span rows, double *moments, double *totals) noexcept nogil:
    """Adds the rows to the totals, and replaces each one's moments with 2 u error_k, then 2 u."""
    cdef const marginal_problem *problem = job.problem
    cdef ptrdiff_t row, k, outputs = problem.outputs
    cdef double weight, error, loss
    for row in range(rows.begin, rows.end):
        weight, loss = cell(problem.row_weight, 0, row), moments[outputs]
        for k in range(outputs):
            # The bias meets the target first, so that a large offset in both costs no precision.
            error = (cell(problem.bias, 0, k) - cell(problem.target, row, k)) + moments[k]
            loss += error * error
            moments[k] = 2 * weight * error
            totals[k] += moments[k]
        moments[outputs] = 2 * weight
        totals[outputs] += weight * loss
        moments += job.width


cdef bint write_hidden_gradient(const Job *job, const Block *block, Span rows, const double *errors, double *unit_sums,
                                ptrdiff_t stride) noexcept nogil:
    """Also adds the rows to the block's correlations and activity."""
    cdef ptrdiff_t row, k, outputs = job.problem.outputs
    cdef const double *h
    cdef bint finite = True
    for row in range(rows.begin, rows.end):
        h = read_hidden(job, row, rows, block)
        start_gradient(block.count, errors[outputs], h, block.spread, block.result, unit_sums + outputs * stride)
        for k in range(outputs):
            add_error_gradient(block.count, errors[k], h, block.expected + k * BLOCK, block.result,
                               unit_sums + k * stride)
        finite &= write(job.gradient.hidden, row, block.first, block.count, block.result)
        errors += job.width
    return finite


cdef bint write_weight_gradient(const Job *job, const Block *block, const double *unit_sums,
                                ptrdiff_t stride) noexcept nogil:
    cdef ptrdiff_t k, outputs = job.problem.outputs
    cdef bint finite = True
    for k in range(outputs):
        weight_gradient(block.count, read(transposed(job.problem.weights), k, block), block.mean, block.variance,
                        unit_sums + k * stride, unit_sums + outputs * stride, block.result)
        finite &= write(transposed(job.gradient.weights), k, block.first, block.count, block.result)
    return finite


cdef void add_parts(double *sums, ptrdiff_t size, ptrdiff_t stride, int parts) noexcept nogil:
    """Leaves the total in the first part."""
    cdef ptrdiff_t part, i
    for part in range(1, parts):
        for i in range(size):
            sums[i] += sums[part * stride + i]


cdef inline ptrdiff_t apart(ptrdiff_t size) noexcept nogil:
    """A stride that keeps parts off each other's cache lines."""
    return divide_up(size, 16) * 16 + 16


cdef bint run_rows(const Job *job, int thread, int part) noexcept nogil:
    cdef ptrdiff_t units = job.problem.units, chunk, b
    cdef Span mine = share(job.problem.rows, CHUNK, part, job.parts), rows
    cdef double *unit_sums = job.sums + part * apart((units + CHUNK) * job.width)
    cdef double *moments = unit_sums + units * job.width
    cdef bint finite = True
    cdef Block block
    for chunk in range(mine.begin // CHUNK, divide_up(mine.end, CHUNK)):
        rows = Span(chunk * CHUNK, min(mine.end, (chunk + 1) * CHUNK))
        memset(moments, 0, CHUNK * job.width * sizeof(double))
        add_moments(job, thread, rows, Span(0, units), moments)
        moments_to_errors(job, rows, moments, job.totals + part * apart(job.width))
        for b in range(divide_up(units, BLOCK) if job.gradient else 0):
            block = open_block(job, thread, b * BLOCK)
            finite &= write_hidden_gradient(job, &block, rows, moments, unit_sums + block.first, units)
    return finite


cdef bint split_rows(const Job *job, int threads) noexcept nogil:
    """Many rows: one pass over `hidden`."""
    cdef ptrdiff_t units = job.problem.units, b
    cdef int part, failures = 0
    cdef Block block
    for part in prange(job.parts, num_threads=threads, schedule="dynamic"):
        failures += not run_rows(job, threadid(), part)
    add_parts(job.totals, job.width, apart(job.width), job.parts)
    if job.gradient:
        add_parts(job.sums, units * job.width, apart((units + CHUNK) * job.width), job.parts)
        for b in range(divide_up(units, BLOCK)):
            block = open_block(job, 0, b * BLOCK)
            failures += not write_weight_gradient(job, &block, job.sums + block.first, units)
    return not failures


cdef bint run_unit_gradients(const Job *job, int thread, Span units) noexcept nogil:
    cdef ptrdiff_t b
    cdef bint finite = True
    cdef Block block
    for b in range(units.begin // BLOCK, divide_up(units.end, BLOCK)):
        block = open_block(job, thread, b * BLOCK)
        memset(block.unit_sums, 0, job.width * BLOCK * sizeof(double))
        finite &= write_hidden_gradient(job, &block, Span(0, job.problem.rows), job.sums, block.unit_sums, BLOCK)
        finite &= write_weight_gradient(job, &block, block.unit_sums, BLOCK)
    return finite


cdef bint split_units(const Job *job, int threads) noexcept nogil:
    """Many units: one pass for the errors, and one for the gradient."""
    cdef Span rows = Span(0, job.problem.rows)
    cdef ptrdiff_t units = job.problem.units, stride = apart(rows.end * job.width)
    cdef int part, failures = 0
    for part in prange(job.parts, num_threads=threads, schedule="dynamic"):
        add_moments(job, threadid(), rows, share(units, BLOCK, part, job.parts), job.sums + part * stride)
    add_parts(job.sums, rows.end * job.width, stride, job.parts)
    moments_to_errors(job, rows, job.sums, job.totals)
    if job.gradient:
        for part in prange(job.parts, num_threads=threads, schedule="dynamic"):
            failures += not run_unit_gradients(job, threadid(), share(units, BLOCK, part, job.parts))
    return not failures


cdef marginal_status marginalized_loss(const marginal_problem *problem, double *loss,
                                       const marginal_gradient *gradient, int threads) noexcept nogil:
    cdef Job job = Job(problem, gradient, problem.outputs + 1, 0, NULL, NULL, NULL)
    cdef bint by_rows = problem.rows // CHUNK >= divide_up(problem.units, BLOCK)
    cdef ptrdiff_t grains = problem.rows // CHUNK if by_rows else divide_up(problem.units, BLOCK)
    cdef ptrdiff_t part_size = apart((problem.units + CHUNK if by_rows else problem.rows) * job.width), k
    job.parts = min(grains, <ptrdiff_t>MAX_PARTS, max(<ptrdiff_t>2, MAX_PARTIAL_SUMS // part_size))
    threads = max(1, min(threads, job.parts))
    cdef double *memory = <double *>calloc(
        8 + threads * block_size(&job) + job.parts * (apart(job.width) + part_size), sizeof(double))
    if not memory:
        return MARGINAL_NO_MEMORY
    job.blocks = <double *>((<size_t>memory + 63) & ~<size_t>63)
    job.totals = job.blocks + threads * block_size(&job)
    job.sums = job.totals + job.parts * apart(job.width)
    cdef bint finite = split_rows(&job, threads) if by_rows else split_units(&job, threads)
    for k in range(problem.outputs if gradient else 0):
        finite &= write(gradient.bias, 0, k, 1, job.totals + k)
    loss[0] = job.totals[problem.outputs]
    free(memory)
    return MARGINAL_OK if finite and isfinite(loss[0]) else MARGINAL_NOT_FINITE


cdef marginal_array view(cnp.ndarray array) noexcept:
    """A vector is a row, and a number repeats."""
    cdef ptrdiff_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int ndim = array.ndim
    return marginal_array(array.data, size == 8, array.strides[0] // size if ndim == 2 else 0,
                          array.strides[ndim - 1] // size if ndim else 0)


def evaluate(cnp.ndarray hidden, cnp.ndarray weights, cnp.ndarray bias, cnp.ndarray target, cnp.ndarray drop_rate,
             cnp.ndarray row_weight, bint rescale, tuple gradients, n_threads):
    """The loss, or None if it or a gradient is not finite. Takes aligned floats whose shapes have been checked."""
    cdef marginal_problem problem = marginal_problem(
        hidden.shape[0], hidden.shape[1], weights.shape[1], rescale,
        view(hidden), view(weights), view(bias), view(target), view(drop_rate), view(row_weight))
    cdef marginal_gradient gradient
    cdef marginal_gradient *wanted = NULL
    if gradients is not None:
        gradient, wanted = marginal_gradient(view(gradients[0]), view(gradients[1]), view(gradients[2])), &gradient
    cdef double loss, work = (problem.rows + 2.0) * problem.units * problem.outputs
    cdef int threads = runtime.threads_for(work / WORTH_A_THREAD, n_threads)
    cdef marginal_status status
    with nogil:
        status = marginalized_loss(&problem, &loss, wanted, threads)
    if status == MARGINAL_NO_MEMORY:
        raise MemoryError()
    return loss if status == MARGINAL_OK else None
