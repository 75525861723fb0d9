"""The parts of the estimators' docstrings that they share."""

from __future__ import annotations

import inspect
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARAMETERS = """\
hidden_layer_sizes : sequence of int, or "auto"
    Units in each hidden layer. Here and below, "auto" takes the value from the solver's recipe; see ``recipe_``.
activation : {"relu", "silu", "tanh", "sigmoid", "logistic", "identity", "auto"}
solver : {"auto", "adam", "adadelta", "sgd"}
    "auto" is a recipe tuned to the size of the data. The others are the plain optimizer on a plain net, with no
    noise, schedule, decay, averaging or early stopping unless asked for. "sgd" has Nesterov momentum of 0.9.
dropout, noise_std : float, list or "auto"
    The hidden units' dropout rate, and the standard deviation of Gaussian noise before their activation. A number,
    or one entry for each hidden layer; an entry is a number or an array with a value for each unit.
input_dropout, input_noise_std : float, array or "auto"
    The same for the scaled inputs: a number, or one for each column.
rescale : bool
    True divides kept units by ``1 - rate`` in training. False is the paper's rule, which scales at prediction.
learning_rate_init : float or "auto"
    The learning rate, which ``schedule`` scales.
batch_size : int or "auto"
max_iter : int or "auto"
    Epochs in one call of `fit`. All of them run unless early stopping, ``time_limit`` or a callback ends it.
schedule : {"constant", "linear", "cosine", "one_cycle", "auto"}, None or function
    A factor on the learning rate, given the progress of one `fit` from 0 to 1.
weight_decay : float or "auto"
    Decoupled: each step multiplies the weights by ``1 - learning_rate * weight_decay``.
max_norm : float, None or "auto"
    A limit on the length of each unit's incoming weights.
average_weights : bool, float or "auto"
    Predict with an exponential average of the weights, of this decay per step (True: 0.999).
early_stopping : bool or "auto"
    Hold out validation rows, stop when their score no longer improves, and keep the best epoch's weights.
validation_fraction : float
    The share of rows to hold out, unless `fit` is given its own.
n_iter_no_change : int, None or "auto"
    Stop once more than this many epochs in a row have not improved the score. None never stops.
    With ``early_stopping=True``, "auto" is 10.
time_limit : float, optional
    Seconds of training, checked after each epoch. The schedule speeds up so as to finish within them.
callbacks : list of functions, optional
    Each gets a `History` after every epoch, and stops the fit by returning True.
standardize : bool
    Scale inputs and regression targets, and fill missing numbers. False passes numbers through unchanged.
categorical_features : list of names or positions, or a mask, optional
    Columns to treat as categories although they hold numbers. Text and categorical types need no marking.
warm_start : bool
    Let `fit` go on from the fitted weights and optimizer state. A changed parameter takes effect or is refused.
n_threads : int, optional
    The most threads to use. None follows OpenMP, threadpoolctl and the CPU quota. No result depends on it.
random_state : int or RandomState, optional
    Fixes the initial weights, the split, the order of rows and all noise.
verbose : bool
    Show a progress bar."""

_SUPERVISED_PARAMETERS = """\
scoring : "loss", scorer name, function, None or "auto"
    What picks the best epoch, higher being better: minus the loss, a scikit-learn scorer, or a function of
    (estimator, X, y). None is accuracy, or R² for the squared error, and otherwise minus the loss.
pretrained : tuple, optional
    An autoencoder's ``pretrained_encoder()``, which supplies the input scaling and the first hidden layers.
    ``hidden_layer_sizes`` is then those layers alone, or begins with their sizes."""

_ATTRIBUTES = """\
network_ : Network
recipe_ : Recipe
    The settings in use, with every "auto" settled.
encoder_ : TableEncoder
    What was learned about the columns; see its ``column_kinds`` and ``unused_columns``.
n_features_in_ : int
feature_names_in_ : ndarray
    Only if the columns had names that are all text.
n_iter_ : int
    Epochs run by the last call.
loss_curve_ : list of float
    Each epoch's mean training loss, with noise, over all the calls that built on one another.
validation_scores_ : list of float, or None
    The score of each validated epoch, higher being better.
best_epoch_, best_validation_score_ : int and float, or None
    The epoch whose weights the last call kept, counted from 1 along ``loss_curve_``, and its score.
coefs_, intercepts_ : lists of ndarray
    Copies of the weights and biases in scikit-learn's layout, for the scaled inputs."""

_PARTS = {"parameters": _PARAMETERS, "supervised_parameters": _SUPERVISED_PARAMETERS, "attributes": _ATTRIBUTES}


def with_shared_docs(cls: Class) -> Class:
    """Fills in ``{parameters}``, ``{supervised_parameters}`` and ``{attributes}`` in a class's docstring."""
    text = inspect.cleandoc(cls.__doc__ or "")
    for name, part in _PARTS.items():
        text = text.replace(f"{{{name}}}", part)
    cls.__doc__ = text
    return cls
