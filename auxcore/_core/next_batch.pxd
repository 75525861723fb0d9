from libc.stdint cimport int64_t

from auxcore._core.engine cimport aux_loss, aux_matrix, aux_span

cdef extern from "next_batch.h" nogil:
    ctypedef struct batch_fetcher:
        const int64_t *next
        const int64_t *end
    batch_fetcher fetcher_of(const aux_matrix *input, int64_t rows, int columns, const aux_loss *loss)
    batch_fetcher only_rows(batch_fetcher self, aux_span rows)
    void fetch_some(batch_fetcher *self)
