"""What an export needs to know of a model. This is the one place that reads the estimators' attributes."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import auxcore
from auxcore._checks import one_of
from auxcore.columns import ColumnTransform
from auxcore.network import Network
from auxcore.tables.scaling import Floats, blurred_by_float32


@dataclass(frozen=True)
class Description:
    kind: Literal["network", "classifier", "multilabel", "regressor", "autoencoder", "hasher"]
    network: Network
    transform: ColumnTransform
    inputs_need_float64: bool
    names: list[str] | None = None
    levels: dict[int, list[str]] = field(default_factory=dict)  # of each category column, by position
    dates: list[str] = field(default_factory=list)
    labels: NDArray[Any] | None = None
    output_scale: Floats | None = None
    output_shift: Floats | None = None
    is_flat: bool = False  # A regressor's predictions have the shape (rows,).
    code_depth: int = 0  # The number of layers up to and including the code.
    error_weights: Floats | None = None
    threshold: float | None = None

    @property
    def outputs_need_float64(self) -> bool:
        if self.output_scale is None or self.output_shift is None:
            return False
        return _float32_blurs(self.output_shift, self.output_scale)

    def refuse_dates(self, target: str) -> None:
        if self.dates:
            raise ValueError(
                f"{target} cannot carry the calendar features of the date column {self.dates[0]!r}. "
                "Train with the date as a number, such as seconds since 1970, or without it."
            )

    def refuse_all_but_numbers(self, target: str) -> None:
        """For targets that only map a matrix of numbers to the network's scaled outputs."""
        if self.code_depth:
            raise ValueError(f"{target} cannot carry the whole {self.kind}. Give it the model's network_.")
        if names := self.dates or [name for at, name in enumerate(self.names or ()) if at in self.levels]:
            raise ValueError(
                f"{target} cannot carry the column {names[0]!r}, which does not hold numbers. Give it the model's "
                "network_, which takes the rows of encoder_.encode(X)."
            )


def describe(model: Any) -> Description:
    if isinstance(model, Network):
        transform = model.transform or ColumnTransform(model.n_inputs)
        return Description("network", model, transform, has_large_offsets(transform))
    if not isinstance(model, auxcore.AuxMLPClassifier | auxcore.AuxMLPRegressor):
        return _describe_autoencoder(model)
    common = _describe_inputs(model)
    if isinstance(model, auxcore.AuxMLPClassifier):
        is_softmax = model.network_.layers[-1].activation == "softmax"
        return replace(common, kind="classifier" if is_softmax else "multilabel", labels=np.asarray(model.classes_))
    scaler, is_flat = model.target_scaler_, not model.target_shape_
    return replace(common, kind="regressor", output_scale=scaler.scale, output_shift=scaler.shift, is_flat=is_flat)


def _describe_autoencoder(model: Any) -> Description:
    if not isinstance(model, auxcore.DenoisingAutoencoder | auxcore.SemanticHasher):
        raise TypeError(f"Expected a Network or one of auxcore's estimators, not {type(model).__name__}.")
    common = replace(_describe_inputs(model), code_depth=model.code_layer_ + 1)
    if isinstance(model, auxcore.SemanticHasher):
        return replace(common, kind="hasher")
    return replace(common, kind="autoencoder", error_weights=model.error_weights_, threshold=model.threshold_)


def _describe_inputs(estimator: Any) -> Description:
    estimator._require_fitted()
    settings, transform = estimator.encoder_.state()[0], estimator.encoder_.column_transform
    columns = settings["columns"] or []
    return Description(
        "network",
        estimator.network_,
        transform,
        settings["dtype"] == "float64" if columns else has_large_offsets(transform),
        names=[column["name"] for column in columns] or None,
        levels={at: column["levels"] for at, column in enumerate(columns) if column["kind"] == "category"},
        dates=[column["name"] for column in columns if column["kind"] == "date"],
    )


def number_type(dtype: Any, needs_float64: bool) -> type[np.float32] | type[np.float64]:
    if isinstance(dtype, str) and dtype == "auto":
        return np.float64 if needs_float64 else np.float32
    name = one_of("dtype", dtype if isinstance(dtype, str) else np.dtype(dtype).name, ("auto", "float32", "float64"))
    return np.float64 if name == "float64" else np.float32


def checked_texts(texts: Iterable[str], what: str) -> list[str]:
    """Both formats hold text as UTF-8, which runtimes pass on as C strings."""
    texts = list(texts)
    for text in texts:
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
            raise ValueError(f"An export cannot carry the {what} {reprlib.repr(text)}: it holds a NUL or a surrogate.")
    return texts


def own_inputs(transform: ColumnTransform) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """The columns that are read, and for each its first input: a number's scaled value, before any flag or bin."""
    return np.unique(transform.source, return_index=True)


def has_large_offsets(transform: ColumnTransform) -> bool:
    first = own_inputs(transform)[1]
    first = first[(transform.scale[first] != 0) & ~transform.indicator[first]]
    return _float32_blurs(transform.shift[first], 1 / np.abs(transform.scale[first]))


def _float32_blurs(centres: Floats, spreads: Floats) -> bool:
    """Whether float32 is too coarse for any such values, or they come near the end of its range."""
    is_huge = np.maximum(np.abs(centres), spreads) > float(np.finfo(np.float32).max) / 1e6
    return bool((is_huge | blurred_by_float32(centres, spreads)).any())
