from auxcore._core.engine cimport aux_layer, aux_optimizer, aux_team
from auxcore._core.job cimport Job, LayerPlan, Stage, Worker
from auxcore._core.team cimport team_slot


cdef class Workspace:
    cdef Job job
    cdef size_t scratch_size, plans_size, weights
    cdef ptrdiff_t variance_size
    cdef int threads, stage_sets, most_copies, slots
    cdef float *scratch
    cdef object scratch_memory, team_slots, tallies, efforts, shares_and_boxes
    cdef list held

    cdef void *own(self, size_t count, object dtype=*) except NULL
    cdef int allocate(self, int batch_size, double batch_entries, size_t weights, aux_optimizer optimizer, float *state,
                      float *average) except -1
    cdef int make_room_for(self, int threads) except -1
    cdef team_slot *fresh_team_slots(self, int threads) noexcept
    cdef void equip(self, Worker *worker, aux_team team) noexcept nogil
    cdef int lay_out_stages(self, Stage *stages) except -1
    cdef int lay_out_weights(self, Stage *stages) except -1
    cdef int lay_out_activations(self, Stage *stages) except -1
    cdef size_t activation_floats(self) noexcept
    cdef bint overwrites_output(self, int l) noexcept
    cdef const float *dropout_gain(self, const aux_layer *layer, bint marginalized) except NULL
    cdef double take_loss(self, int rows) noexcept
