"""The recipe of ``solver="auto"`` for the classifier and the regressor. docs/defaults.md has the rules as a table."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from auxcore.estimators.recipe import Recipe, listed_sizes
from auxcore.optimizers import Adam
from auxcore.tables.scaling import MOSTLY_ZERO
from auxcore.tables.sources import NUMERIC_KINDS, Table, open_table

_FEW_ROWS = 100
_MANY_COLUMNS = 200
_MOST_FIRST_LAYER_WEIGHTS = 2**25
_PROBED_ROWS, _PROBED_COLUMNS = 64, 256


def tuned_recipe(X: Any, y: Any, estimator: Any) -> Recipe:
    """Decided by the data's shape, its share of zeros and the number of classes; never by the targets' values."""
    data = open_table(X)
    n_rows, n_columns = (max(size, 1) for size in data.shape)
    share = _non_zero_share(data)
    recipe = _table_recipe(n_rows, n_columns, share)
    # A table of one-hot codes is mostly zero too, but it is narrower than a vocabulary and emptier than an image.
    is_one_hot = share * n_columns < 50 and n_columns <= 2000
    is_classifier = hasattr(estimator, "classes_")
    if n_columns >= _MANY_COLUMNS and not is_one_hot:
        if share < 1 - MOSTLY_ZERO:
            recipe = _for_pixels_or_words(recipe, n_columns, share)
        elif is_classifier:
            recipe = replace(recipe, input_dropout=0.1)
    if is_classifier:
        has_many_classes = np.ndim(y) == 1 and len(estimator.classes_) > 2
        recipe = replace(
            recipe,
            # Smoothing would put a floor under the probability of a rare event, so yes-or-no targets get none.
            label_smoothing=0.03 * has_many_classes,
            scoring="loss",
            early_stopping=n_rows >= _FEW_ROWS,  # A regressor always holds rows out, to calibrate its intervals.
        )
    return _suited_to(estimator, recipe, n_rows)


def _table_recipe(n_rows: int, n_columns: int, share: float) -> Recipe:
    has_bins = n_rows >= _FEW_ROWS and share * n_columns < _MANY_COLUMNS
    return Recipe(
        hidden_layer_sizes=(128 if n_rows < 10_000 else 256,) * 3,
        activation="silu",
        dropout=0.25 if _FEW_ROWS <= n_rows < 20 * share * n_columns else 0.1,
        n_bins=min(round(math.sqrt(n_rows) / 3), 32) if has_bins else 0,
        batch_size=64 if n_rows < 3000 else 128 if n_rows < 10_000 else 256 if n_rows < 100_000 else 512,
        max_iter=int(np.clip(250 * (n_rows / 1000) ** -0.47, 5, np.clip(n_rows, 100, 300))),
        optimizer=Adam(beta2=0.99),
        learning_rate_init=0.01,
        schedule="one_cycle",
        weight_decay=0.1 if n_rows < 3000 else 0.05,
        # The more measurements a table has, the likelier that some are irrelevant.
        column_decay=4.0 if share < 1 - MOSTLY_ZERO else float(np.clip(0.4 * n_columns, 4, 25)),
        average_weights=0.98,
        early_stopping=True,
        n_iter_no_change=None,  # Most of the gain comes late, as the rate falls.
    )


def _for_pixels_or_words(recipe: Recipe, n_columns: int, share: float) -> Recipe:
    """These say little one by one, so none is faded out and some are dropped. ReLU lets the kernels skip most work."""
    is_text = share < 0.05
    width = int(np.clip(_MOST_FIRST_LAYER_WEIGHTS // n_columns // 16 * 16, 16, 128 if is_text else 512))
    return replace(
        recipe,
        hidden_layer_sizes=(width, width),
        activation="relu",
        dropout=0.3 if is_text else 0.15,
        # A row with few entries cannot spare any.
        input_dropout=round(min(share * n_columns / 200, 0.5 if is_text else 0.2), 2),
        n_bins=0,
        batch_size=min(recipe.batch_size, 256),
        max_iter=max(recipe.max_iter // 5, 3) if is_text else recipe.max_iter,
        learning_rate_init=0.004,
        weight_decay=0.2,
        column_decay=0.0,
        average_weights=False,
    )


def _non_zero_share(data: Any) -> float:
    """Exact for a sparse matrix, and otherwise judged on a few cells."""
    if not isinstance(data, Table | np.ndarray):
        return float(data.nnz / max(math.prod(data.shape), 1))
    random = np.random.default_rng(0)
    rows, columns = (
        np.sort(random.choice(size, min(size, most), replace=False))
        for size, most in zip(data.shape, (_PROBED_ROWS, _PROBED_COLUMNS), strict=True)
    )
    parts = [data.column(index, rows) if isinstance(data, Table) else data[rows, index] for index in columns.tolist()]
    filled = sum(np.count_nonzero(part) if part.dtype.kind in NUMERIC_KINDS else len(part) for part in parts)
    return float(filled / max(len(rows) * len(columns), 1))


def _suited_to(estimator: Any, recipe: Recipe, n_rows: int) -> Recipe:
    """Settles what depends on the layers and the batch, which the user may have chosen. Bad ones are refused later."""
    given = recipe.overridden_by(vars(estimator))
    sizes = listed_sizes(given.hidden_layer_sizes)
    widest = max([1, *(int(size) for size in sizes if isinstance(size, Integral))])
    rate = min(recipe.learning_rate_init or math.inf, 2 / widest)
    epochs = recipe.max_iter
    if isinstance(given.batch_size, Integral) and given.batch_size > recipe.batch_size:
        # Larger batches make fewer steps, which more epochs partly make up for.
        epochs = round(epochs * math.sqrt(max(min(int(given.batch_size), n_rows) / recipe.batch_size, 1)))
    return replace(recipe, learning_rate_init=rate, steady_rate=rate / 10, max_iter=epochs)
