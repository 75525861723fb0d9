"""Match the labels in a file to those of a model, as loosely as training joined their spellings."""

from __future__ import annotations

from typing import Any

from auxcore.cli.console import say
from auxcore.cli.reading.data import listed, shown
from auxcore.tables import TableEncoder
from auxcore.tables.cells import Matcher


def find_label(matcher: Matcher, label: str) -> int | None:
    spellings = (label, label.removesuffix("."), f"{label}.")
    return next((found for spelling in spellings if (found := matcher.find(spelling)) is not None), None)


class Levels:
    """A model takes an unknown level for none of its own. That may hide a misspelling, so the user hears of it."""

    def __init__(self, encoder: TableEncoder) -> None:
        columns = {column["name"]: column for column in encoder.state()[0]["columns"]}
        self.empty_in_training = [name for name, column in columns.items() if column.get("was_empty")]
        self.known = {name: it["levels"] + it["pooled"] for name, it in columns.items() if it.get("levels")}
        self._matchers = {name: Matcher(labels) for name, labels in self.known.items()}
        self._told: set[str] = set()

    def respell(self, X: Any) -> None:
        """Gives a DataFrame's categories the model's spellings, in place."""
        for name, matcher in self._matchers.items():
            found = {label: find_label(matcher, label) for label in X[name].dropna().unique().tolist()}
            spelled = {label: label if at is None else self.known[name][at] for label, at in found.items()}
            if any(label != spelling for label, spelling in spelled.items()):
                X[name] = X[name].map(spelled)
            if name not in self._told and (unknown := [label for label, at in found.items() if at is None]):
                self._told.add(name)
                say(
                    f"Column {shown(name)}: values that were rare or absent in training count as no category, "
                    f"such as {listed(unknown[:3])}."
                )
