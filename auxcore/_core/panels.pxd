from auxcore._core.engine cimport aux_team
from auxcore._core.job cimport Job, Worker

cdef void plan_panels(Job *job, int batch_size) noexcept
cdef void plan_step_by_panels(Worker *me) noexcept nogil
cdef void train_step_by_panels(Worker *me) noexcept nogil
cdef void move_own_weights(const Job *job, const aux_team *me, int slots, bint back) noexcept nogil
