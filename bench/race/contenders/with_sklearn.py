"""scikit-learn's MLP. It has no noise, so on noisy rows it does less work than the others and still counts."""

import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from bench.race.contenders import shared
from bench.race.timing import Stopwatch, time_calls
from bench.race.workload import MOMENTUM, Problem, Timing, Variant, Workload

sklearn.set_config(assume_finite=True)
warnings.simplefilter("ignore", ConvergenceWarning)


def _architecture(work: Workload) -> dict[str, Any]:
    activation = "logistic" if work.activation == "sigmoid" else work.activation
    return {"hidden_layer_sizes": work.sizes[1:-1], "activation": activation}


def fit(problem: Problem, variant: Variant) -> Timing:
    work, watch = problem.workload, Stopwatch(problem)
    model = (MLPClassifier if work.task == "classifier" else MLPRegressor)(
        **_architecture(work),
        solver=work.solver,
        learning_rate_init=work.learning_rate,
        momentum=MOMENTUM,
        nesterovs_momentum=False,
        alpha=0.0,
        batch_size=work.batch_size,
        max_iter=work.rounds + 1,
        random_state=0,
    )
    weights = iter(shared.initial_weights(problem))
    # Two private hooks: the public way, one partial_fit an epoch, would check the input again inside every timed epoch.
    model._init_coef = lambda _, units, __: tuple(array[..., :units].copy() for array in next(weights))
    model._update_no_improvement_count = watch.lap
    X = problem.X.astype(np.float32) if variant.form == "sparse" else shared.dense_rows(problem.X)
    model.fit(X, problem.y)

    # Its squared error is halved and averaged over outputs.
    timing = watch.timing(model.loss_ * (2 * work.sizes[-1] if work.task == "regressor" else 1))
    timing.variant = "no noise" if work.dropout or work.noise_std else ""
    return timing


def predict(problem: Problem, variant: Variant) -> Timing:
    model = MLPClassifier(**_architecture(problem.workload))
    model.coefs_, model.intercepts_ = map(list, zip(*problem.weights, strict=True))
    model.n_layers_, model.n_outputs_ = len(problem.weights) + 1, len(model.intercepts_[-1])
    model.out_activation_ = "softmax" if model.n_outputs_ > 1 else "logistic"
    return time_calls(problem, variant, model.predict_proba)
