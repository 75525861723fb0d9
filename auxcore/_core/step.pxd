from auxcore._core.engine cimport aux_team
from auxcore._core.job cimport Job, Step, Worker

cdef void read_batch(const Worker *me) noexcept nogil
cdef void apply_loss(const Worker *me) noexcept nogil
cdef void catch_up(Worker *me, bint everything) noexcept nogil
cdef void train_step(Worker *me) noexcept nogil
cdef void limit_norms(const Job *job, const Step *step, const aux_team *me) noexcept nogil
