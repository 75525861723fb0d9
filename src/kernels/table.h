/* All kernels, compiled once per instruction set by a stub in isa/, which names the table. Order matters. */
#ifdef AUX_PREDICTION_ONLY /* an export leaves the training kernels unused, and so uncompiled */
#pragma GCC diagnostic ignored "-Wunused-function"
#endif

#include "../simd/functions.h"

#include "lookahead.h"
#include "random.h"
#include "noise.h"
#include "activations.h"
#include "dense_tile.h"
#include "cells.h"
#include "cell_runs.h"
#include "gather_sparse.h"
#include "gather.h"
#include "sparse_tile.h"
#include "listing.h"
#include "optimizers.h"
#include "max_norm.h"
#include "postponed.h"
#include "foreseen.h"
#include "thin.h"
#include "forward.h"
#include "samples.h"
#include "input_deltas.h"
#include "row_visits.h"
#include "backward_sparse.h"
#include "backward_scattered.h"
#include "backward_thin.h"
#include "backward_short.h"
#include "backward_dense.h"
#include "sweep_choice.h"
#include "backward.h"
#include "softmax.h"
#include "losses.h"

const aux_kernels TABLE = {
    .name = TABLE_NAME,
    .gather = gather,
    .corrupt_input = corrupt_input,
    .forward = forward,
    .activate = activate,
    .activate_samples = activate_samples,
    .softmax = softmax,
    .output_variance = output_variance,
#ifndef AUX_PREDICTION_ONLY
    .partial_scores = partial_scores,
    .add_scores = add_scores,
    .loss = loss_rows,
    .count_nonzeros = count_nonzeros,
    .backward = backward,
    .finish_deltas = finish_deltas,
    .catch_up = catch_up,
    .foresee = foresee,
    .go_to_first_uses = go_to_first_uses,
    .apply_gradients = apply_gradients,
    .limit_norms = limit_norms,
    .largest_weight = largest_weight,
    .philox = philox,
#endif
};
