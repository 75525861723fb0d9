from auxcore._core.engine cimport aux_layer, aux_span

cdef extern from "weight_lines.h" nogil:
    void take_weights(const aux_layer *layer, aux_span rows, aux_span units)
    void evict_weights(const aux_layer *layer, aux_span rows, aux_span units)
    bint outgrows_caches(const aux_layer *layer)
