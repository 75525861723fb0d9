"""Which kernels run, and on how many threads. The C sources are linked here, once."""

import os
from contextlib import contextmanager
from functools import cache

from libc.stdint cimport uint32_t

from auxcore._core.team cimport HAS_OPENMP, omp_get_max_threads, wall_seconds

PAD, PANEL, THIN_UNITS, MAX_STACK = AUX_PAD, AUX_PANEL, AUX_THIN_UNITS, AUX_MAX_STACK
OPENMP = bool(HAS_OPENMP)
MAX_THREADS = 1024

cdef const aux_kernels *chosen_kernels = aux_kernels_at(0)
cdef aux_tiles chosen_tiles = AUX_TILES_AUTO
cdef object forced_threads = None
cdef bint made_up_timings = False  # then the cuts between threads move at every step, and runs take turns at relaying
cdef int crowded_limit = 1
cdef double crowded_until = 0, crowded_for = 0, time_lost = 0
cdef double TOLERATED_LOSS = 0.03, SHORTEST_RETREAT = 0.1, LONGEST_RETREAT = 1
cdef object importing_process = os.getpid()


cdef const aux_kernels *kernels() noexcept nogil:
    return chosen_kernels


cdef aux_tiles tiles() noexcept nogil:
    return chosen_tiles


cdef uint64_t flush_denormals() noexcept nogil:
    return aux_flush_denormals()


cdef void restore_denormals(uint64_t saved) noexcept nogil:
    aux_restore_denormals(saved)


cdef int chunk_rows(const aux_request *request) noexcept nogil:
    return aux_chunk_rows(request)


cdef size_t run_size(const aux_request *request, int rows) noexcept nogil:
    return aux_run_size(request, rows)


cdef aux_status run(const aux_request *request, aux_selection selection, int rows, void *workspace) noexcept nogil:
    cdef uint64_t mode = aux_flush_denormals()
    cdef aux_status status = aux_run(request, selection, rows, workspace)
    aux_restore_denormals(mode)
    return status


cdef public_functions c_api() noexcept nogil:
    return public_functions(aux_workspace_size, aux_predict, aux_predict_double, aux_sample)


def instruction_sets():
    """The kernel builds that this CPU can run, best first."""
    names = []
    while aux_kernels_at(len(names)):
        names.append(aux_kernels_at(len(names)).name.decode())
    return names


def instruction_set():
    return chosen_kernels.name.decode()


cdef const aux_kernels *kernels_named(name) except NULL:
    if name not in instruction_sets():
        raise ValueError(f"This CPU cannot run the instruction set {name!r}; it has {', '.join(instruction_sets())}.")
    return aux_kernels_at(instruction_sets().index(name))


@contextmanager
def override(instruction_set=None, tiles="auto", threads=None, make_up_timings=False):
    """For tests and benchmarks: force, for the whole process, what is otherwise chosen by measurement."""
    global chosen_kernels, chosen_tiles, forced_threads, made_up_timings
    cdef const aux_kernels *kernels_before = chosen_kernels
    before = chosen_tiles, forced_threads, made_up_timings
    try:
        chosen_tiles, forced_threads = <aux_tiles><int>("auto", "dense", "sparse").index(tiles), threads
        made_up_timings = make_up_timings
        if instruction_set is not None:
            chosen_kernels = kernels_named(instruction_set)
        yield
    finally:
        chosen_kernels = kernels_before
        chosen_tiles, forced_threads, made_up_timings = before


if os.environ.get("AUXCORE_ISA"):
    chosen_kernels = kernels_named(os.environ["AUXCORE_ISA"])


@cache
def _usable_cpus():
    from joblib import cpu_count  # knows affinity masks and container quotas

    return cpu_count()


def thread_limit(n_threads=None):
    """The most threads that a pass may use."""
    # GNU OpenMP's pool does not survive a fork: a child that started a team would wait for it for ever.
    if not HAS_OPENMP or os.getpid() != importing_process:
        return 1
    if n_threads is None:
        return 1 if omp_get_max_threads() == 1 else min(omp_get_max_threads(), _usable_cpus())
    return n_threads


cdef int threads_for(double worthwhile, object n_threads) except -1:
    """Threads for a pass whose work would repay `worthwhile` of them. No result depends on the answer."""
    if forced_threads is not None:
        return thread_limit(forced_threads)
    if worthwhile < 2:
        return 1
    if wall_seconds() < crowded_until:
        worthwhile = min(worthwhile, crowded_limit)
    return <int>min(worthwhile, <double>thread_limit(n_threads))


cdef void report_stall(int threads, double seconds, double worked) noexcept:
    """A team took `seconds` for what its threads did in `worked` each. On a busy machine, even a short pass waits for
    its last thread to be given a core. Waking threads can stall a pass or two on an idle one too, so only waits that
    keep coming make the whole process use fewer threads for a while. The first while is short, since the
    crowd is often a BLAS whose threads spin for a moment after their last product."""
    global crowded_limit, crowded_until, crowded_for, time_lost
    if threads == 1:
        return
    time_lost = max(0, time_lost + seconds - 2 * worked)
    if time_lost > TOLERATED_LOSS:
        is_still_crowded = wall_seconds() - seconds < crowded_until + LONGEST_RETREAT
        crowded_for = max(SHORTEST_RETREAT, min(4 * crowded_for, LONGEST_RETREAT) if is_still_crowded else 0)
        crowded_limit, crowded_until, time_lost = threads // 2, wall_seconds() + crowded_for, 0


cdef bint timings_are_made_up() noexcept nogil:
    return made_up_timings


cdef bint threads_are_forced() noexcept:
    return forced_threads is not None


def bias_row(int inputs, int units, bint by_unit):
    return aux_bias_row(inputs, units, by_unit)


def largest_weight(const float[::1] parameters):
    """The largest magnitude, or NaN if there is one."""
    return chosen_kernels.largest_weight(&parameters[0], parameters.shape[0])


def philox(counter, uint64_t key):
    """One Philox4x32-10 block, from the code that the kernels use."""
    cdef uint32_t[4] words = counter
    chosen_kernels.philox(words, key)
    return tuple(words)
