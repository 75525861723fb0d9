from auxcore._core.job cimport Job, Worker

cdef void plan_slices(Job *job, int batch_size, double weights) noexcept
cdef void train_step_by_slices(const Worker *me) noexcept nogil
