from auxcore._core.engine cimport aux_span

cdef extern from "team.h" nogil:
    enum: HAS_OPENMP
    ctypedef struct team_slot:
        pass
    ctypedef struct team_member:
        int index, size
        team_slot *slots
    int omp_get_max_threads()
    int omp_get_num_threads()
    double wall_seconds()
    double thread_seconds()
    void team_wait(team_member me)
    aux_span share_of(int count, int grain, int part, int parts)
    int panel_parts(int units, int threads)
