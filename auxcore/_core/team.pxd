from auxcore._core.engine cimport aux_team

cdef extern from "team.h" nogil:
    enum: HAS_OPENMP
    ctypedef struct team_slot:
        double seconds_worked
    int omp_get_max_threads()
    double wall_seconds()
    double thread_seconds()
    aux_team join_team(team_slot *slots, void *first_workspace)
    aux_team join_crew(const aux_team *me, int crews, int *crew)
    void team_wait(const aux_team *me)
    bint meets_quickly(const aux_team *me)
    int panel_ways(int units, int rows, int threads)
