from auxcore._core.engine cimport aux_block, aux_span, aux_team

cdef extern from "relay.h" nogil:
    enum:
        MOST_RELAYED_THREADS
        SHORT_GAP
    ctypedef struct axis_cut:
        int count, grain, run, parts
        const double *marks
        int stops
    ctypedef struct block_cut:
        axis_cut rows, columns
    ctypedef struct relay:
        const aux_team *team
        float *boxes
    aux_span span_of(axis_cut cut, int thread)
    aux_span overlap(aux_span a, aux_span b)
    void open_relay(relay *self, const aux_team *team, float *boxes, ptrdiff_t box_size)
    void hand_over(relay *self, aux_block block, block_cut made, block_cut wanted)
    void hand_over_rest(relay *self, aux_block block, block_cut made, block_cut wanted, block_cut held)
    void meet(relay *self)
