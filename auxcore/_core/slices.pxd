from auxcore._core.engine cimport aux_team
from auxcore._core.step cimport Job, Step

cdef void plan_slices(Job *job, int batch_size, double weights) noexcept
cdef void train_step_by_slices(const Job *job, const Step *step, const aux_team *me, float *scratch) noexcept nogil
