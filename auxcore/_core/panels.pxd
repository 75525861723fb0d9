from auxcore._core.engine cimport aux_team
from auxcore._core.step cimport Job, Step

cdef void plan_panels(Job *job, int batch_size) noexcept
cdef void train_step_by_panels(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil
cdef void move_own_weights(const Job *job, const aux_team *me, int slots, bint back) noexcept nogil
