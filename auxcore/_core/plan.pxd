from auxcore._core.engine cimport aux_backward
from auxcore._core.job cimport Job, Step, Worker

cdef size_t plan_groups(Job *job, int batch_size) noexcept
cdef void take_part(Job *job, int part, int stage_set) noexcept nogil
cdef aux_backward layer_to_update(const Job *job, const Step *step, int l) noexcept nogil
cdef void plan_layers(Worker *me) noexcept nogil
cdef void plan_step(Worker *me) noexcept nogil
