# Which thread has which rows and columns of a layer's blocks, in each pass of a whole team's step.

from auxcore._core.engine cimport AUX_PAD, AUX_PANEL, aux_layer
from auxcore._core.relay cimport axis_cut, block_cut
from auxcore._core.team cimport panel_ways

cdef enum:
    SMALL_LAYER = 1 << 16  # weights that every thread may as well read

cdef struct ForwardCuts:
    int ways  # threads side by side: on groups of inputs if the layer has those, and otherwise on panels
    block_cut input, output

cdef struct BackwardCuts:
    int ways  # threads side by side on panels
    block_cut input, delta
    block_cut passed_back  # the deltas of the layer below


cdef inline bint is_small(const aux_layer *layer, int rows) noexcept nogil:
    """It also decides which layers go in groups, and so how sums are rounded."""
    return <double>layer.inputs * layer.units <= min(<double>SMALL_LAYER, 128.0 * (rows + 16))


cdef inline int forward_ways(const aux_layer *layer, int rows, int threads) noexcept nogil:
    """By rows, the weights pass between threads; by panels, the outputs do."""
    if threads == 1 or is_small(layer, rows) or layer.inputs <= rows // threads:
        return 1
    return panel_ways(layer.units, rows, threads)


cdef inline int group_ways(int groups, int threads) noexcept nogil:
    """Groups come in powers of two."""
    return max(1, min(groups, threads & -threads))


cdef inline axis_cut side_by_side(int count, int grain, int ways) noexcept nogil:
    return axis_cut(count, grain, 1, ways, NULL, 0)


cdef inline axis_cut between_teams(int count, int grain, int ways, int threads) noexcept nogil:
    """A part for each `ways` threads that stand side by side on the other axis."""
    return axis_cut(count, grain, ways, threads if ways == 1 else threads // ways, NULL, 0)


cdef inline axis_cut uncut(int count) noexcept nogil:
    return side_by_side(count, 1, 1)


cdef inline block_cut by_rows(int rows, int columns, int threads) noexcept nogil:
    return block_cut(side_by_side(rows, 1, threads), uncut(columns))


cdef inline ForwardCuts forward_cuts(const aux_layer *layer, int input_groups, int panel_groups, int rows,
                                     int threads) noexcept nogil:
    cdef int ways = group_ways(input_groups, threads)
    if not input_groups:
        ways = panel_ways(layer.units, rows, threads) if panel_groups else forward_ways(layer, rows, threads)
    cdef axis_cut of_rows = between_teams(rows, 1, ways, threads)
    if input_groups:
        return ForwardCuts(ways, block_cut(of_rows, side_by_side(layer.inputs, AUX_PANEL, ways)),
                           by_rows(rows, layer.units, threads))
    return ForwardCuts(ways, block_cut(of_rows, uncut(layer.inputs)),
                       block_cut(of_rows, side_by_side(layer.units, AUX_PANEL, ways)))


cdef inline BackwardCuts backward_cuts(const aux_layer *layer, int input_groups, int panel_groups, bint may_cut_panels,
                                       int rows, int threads) noexcept nogil:
    cdef int ways = panel_ways(layer.units, rows, threads) if may_cut_panels else group_ways(panel_groups, threads)
    cdef axis_cut inputs = between_teams(layer.inputs, AUX_PANEL if input_groups >= threads else AUX_PAD, ways, threads)
    cdef axis_cut units = side_by_side(layer.units, AUX_PANEL, ways)
    cdef axis_cut passed_back = side_by_side(layer.inputs, AUX_PAD, threads) if panel_groups else inputs
    return BackwardCuts(ways, block_cut(uncut(rows), inputs), block_cut(uncut(rows), units),
                        block_cut(uncut(rows), passed_back))
