"""`AuxMLPClassifier`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d

from auxcore._core.matrix import Matrix
from auxcore._rows import RowNumbers, Rows, row_blocks, spans
from auxcore._weights import ClassWeights
from auxcore.estimators import labels
from auxcore.estimators.arguments import as_targets, dense
from auxcore.estimators.docstrings import with_shared_docs
from auxcore.estimators.monitor import Scorer
from auxcore.estimators.recipe import Recipe, is_auto
from auxcore.estimators.splitting import Strata
from auxcore.estimators.supervised import SupervisedEstimator
from auxcore.estimators.uncertainty import ClassificationUncertainty
from auxcore.examples import Examples
from auxcore.layers import Layer
from auxcore.losses import Loss
from auxcore.network import Network

_ADVICE = {
    "first": "They must all be in classes=.",
    "more": "Name every class in the first partial_fit, with classes=, or start again with fit and warm_start=False.",
    "validation": "Every class needs a training row.",
}
_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny
_FEW_VALIDATION_ROWS = 5  # of one class
_DOUBTED_ROWS = 0.1


@with_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class AuxMLPClassifier(ClassificationUncertainty, ClassifierMixin, SupervisedEstimator):
    """A noise-regularised multi-layer perceptron for classification.

    It takes raw tables: scaling, missing values, categories and dates are handled inside. Labels are numbers, text or
    booleans, with a softmax unit for each class. A y of several 0/1 columns is multi-label, with a sigmoid for each.

    Parameters
    ----------
    {parameters}
    {supervised_parameters}
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows, in training and validation. "balanced" gives all classes the same
        total weight. Not for multi-label targets.
    label_smoothing : float or "auto"
        The share of each target that is spread evenly over the classes.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels; for a multi-label target, the column numbers.
    multilabel_ : bool
    class_weight_ : ndarray or None
        The weight of each class.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from auxcore import AuxMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> AuxMLPClassifier(random_state=0).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    class_weight: Any = None
    label_smoothing: float | str = "auto"

    def _as_targets(self, y: Any) -> Any:
        """A pandas column of text or categories stays as it is, since an array would hold an object for each row."""
        is_column = hasattr(y, "iloc") and y.ndim == 1
        return y if is_column and y.dtype.kind == "O" else super()._as_targets(y)

    def _read_targets(self, y: Any, sample_weight: Any, role: str) -> tuple[Any, Any]:
        is_multilabel = y.ndim == 2 and y.shape[1] > 1
        if role == "first":
            self.multilabel_, self.class_weight_ = is_multilabel, None
        if is_multilabel or self.multilabel_:
            return self._read_indicators(y), sample_weight
        y = dense(y)
        found, places = labels.distinct(y if y.ndim == 1 else column_or_1d(y, warn=True))
        self.classes_ = vars(self).get("classes_", found)
        numbers = labels.class_numbers(found, self.classes_, _ADVICE[role])
        y = places if np.array_equal(numbers, np.arange(len(numbers))) else numbers[places]
        if role != "validation":
            is_weighted = self.class_weight is not None
            weights = labels.class_weights(self.class_weight, self.classes_, y, sample_weight) if is_weighted else None
            self.class_weight_ = weights
        if self.class_weight_ is None:
            return y, sample_weight
        return y, ClassWeights(self.class_weight_, y, sample_weight)

    def _read_indicators(self, y: Any) -> Any:
        if self.class_weight is not None:
            raise ValueError("class_weight is not for multi-label targets. Weight the rows with sample_weight.")
        if not self.multilabel_:
            raise ValueError(f"y has {y.shape[1]} columns, but the model was trained on one label a row.")
        self.classes_ = vars(self).get("classes_", np.arange(y.shape[-1]))
        if y.shape[1:] != self.classes_.shape:
            raise ValueError(
                f"y has shape {y.shape}, but the model needs a column for each of {len(self.classes_)} labels."
            )
        return labels.indicators(y)

    def _strata(self, y: Any) -> Strata:
        return None if self.multilabel_ else y

    def _layers(self, recipe: Recipe) -> list[Layer]:
        output = Layer(len(self.classes_), "sigmoid" if self.multilabel_ else "softmax")
        return [*self._hidden_layers(recipe), output]

    def _loss(self, recipe: Recipe) -> Loss:
        name = "binary_cross_entropy" if self.multilabel_ else "softmax_cross_entropy"
        return Loss(name, label_smoothing=recipe.label_smoothing)

    def _examples(self, X: Matrix, y: Any, sample_weight: Any, rows: Rows | None) -> Examples:
        return Examples(X, y, sample_weight, rows=rows)

    def _validation(self, examples: Examples) -> Examples | Callable[[Network], float]:
        """A few rows of a rare class are often all right by luck, and the plain loss then rewards boundless confidence.

        So, by default, the loss takes a fraction of one row to have the other label.
        """
        if self.multilabel_ or len(self.classes_) != 2 or not is_auto(self.scoring) or self.recipe_.label_smoothing:
            return examples
        y: Any = examples.y
        blocks = functools.partial(row_blocks, examples.row_numbers())
        counts = np.asarray(sum(np.bincount(y[rows], minlength=2) for rows in blocks()))
        if counts.min() >= _FEW_VALIDATION_ROWS:
            return examples
        # A row that was added to the split must not raise its class's share.
        factors = sum(np.bincount(y[span], minlength=2) for span in spans(len(y))) / counts.clip(1)
        total = sum((examples.weights_of(rows) * factors[y[rows]]).sum() for rows in blocks())
        doubt = _DOUBTED_ROWS / examples.n_rows

        def block_loss(network: Network, rows: RowNumbers) -> float:
            weights = examples.weights_of(rows) * factors[y[rows]] / total
            targets = np.where(y[rows, None] == np.arange(2), 1 - doubt, doubt) * weights[:, None]
            return float(-(targets * log_softmax(network.predict(examples.X, rows, raw=True), axis=1)).sum())

        return lambda network: sum(block_loss(network, rows) for rows in blocks())

    def _metric(self, scoring: Any) -> Any:
        if scoring != "neg_log_loss":
            return super()._metric(scoring)
        from sklearn.metrics import log_loss

        # scikit-learn's own scorer fails where a rare class has no validation row.
        return lambda model, X, y, **weights: -log_loss(y, model.predict_proba(X), labels=model.classes_, **weights)

    def _metric_targets(self, y: Any) -> Any:
        """scikit-learn refuses numbers and booleans that are held as objects."""
        y = super()._metric_targets(y)
        if y.dtype.kind not in "OT":
            return y
        if self.__sklearn_is_fitted__() and self.multilabel_:
            return labels.indicators(y)
        found, places = labels.distinct(y.ravel())
        return found[places].reshape(y.shape)

    def _own_scorer(self, examples: Examples) -> Scorer | None:
        if self.multilabel_:
            return None  # Rows with every label right are too few to guide the early epochs.
        y: Any = examples.y

        def accuracy_and_loss() -> tuple[float, float]:
            right = loss = total = 0.0
            for rows in row_blocks(examples.row_numbers(), len(self.classes_)):
                probabilities, weights = self.network_.predict(examples.X, rows), examples.weights_of(rows)
                losses = -np.log(np.maximum(probabilities[np.arange(len(rows)), y[rows]], _SMALLEST_PROBABILITY))
                right += weights[probabilities.argmax(axis=1) == y[rows]].sum()
                loss += (weights * losses).sum()
                total += weights.sum()
            return float(right / total), float(loss / total)

        return accuracy_and_loss

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.classes_.shape != (self.n_outputs_,):
            raise ValueError("its classes do not match its network")

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Runs one epoch on these rows, at a constant learning rate and with none held out.

        The first call fixes the scaling and the categories, so its rows should be typical. It also fixes the classes:
        give them all as ``classes``, unless its y has every one. The other arguments are `fit`'s.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all the rows, which partial_fit does not see. Give a dict of weights, '
                "such as from sklearn.utils.class_weight.compute_class_weight."
            )
        known = {}
        if classes is not None:
            given = labels.distinct(as_targets(classes if hasattr(classes, "shape") else list(classes)).ravel())[0]
            if not self.__sklearn_is_fitted__():
                known["classes_"] = given
            elif given.tolist() != self.classes_.tolist():
                raise ValueError(f"classes={given} is not the same as the model's classes, {self.classes_}.")
        return self._fit(X, self._as_targets(y), sample_weight, partial=True, **known)

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        """Probabilities as (rows, classes), in the order of ``classes_``, from one pass without noise."""
        return np.asarray(self._by_blocks(X, lambda matrix: self.network_.predict(matrix)))

    def predict_log_proba(self, X: Any) -> NDArray[np.float32]:
        """The logarithm of `predict_proba`, which stays finite where a probability rounds to zero."""
        return np.asarray(self._by_blocks(X, self._log_probabilities, self.n_outputs_))

    def _log_probabilities(self, matrix: Matrix) -> NDArray[np.float32]:
        probabilities = self.network_.predict(matrix)
        logarithms = np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY))
        if (is_lost := probabilities < 1e-30).any():
            scores = self.network_.predict(matrix, raw=True)
            logarithms[is_lost] = (log_expit(scores) if self.multilabel_ else log_softmax(scores, axis=1))[is_lost]
        return np.asarray(logarithms)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's likeliest class; for a multi-label target, (rows, labels) with 1 for each likely label."""
        return np.asarray(self._by_blocks(X, self._likeliest, self.n_outputs_))

    def _likeliest(self, matrix: Matrix) -> NDArray[Any]:
        probabilities = self.network_.predict(matrix)
        if self.multilabel_:
            return (probabilities > 0.5).astype(np.int64)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right, with every label right for a multi-label target."""
        return float(super().score(X, self._metric_targets(y), sample_weight))

    def sample(self, X: Any, n_samples: int = 50) -> NDArray[np.float32]:
        """Class probabilities with fresh noise, as (n_samples, rows, classes)."""
        matrix = self._matrix(X)
        return self.network_.sample(matrix, n_samples)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
