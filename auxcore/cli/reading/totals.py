"""Finds a spreadsheet's row of totals, which would pass for a huge example."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .data import fold
from .sources import Source

_TOTAL = re.compile(r"(grand )?(totals?|sum):?")
_FOOTER_ROWS = 8  # Averages and notes may stand before or after the totals.


def _labelled_rows(values: pa.Array, start: int) -> list[int]:
    """Where a label such as "Total" stands, counted from `start`. One that repeats is an ordinary category."""
    texts = values[start:].to_pylist() if pa.types.is_string(values.type) else []
    places = [at for at, text in enumerate(texts) if text and _TOTAL.fullmatch(fold(text))]
    return [at for at in places if pc.equal(values, texts[at]).true_count == 1]


def refuse_total_row(columns: dict[str, pa.Array], sums: dict[str, float], source: Source, first_row: int) -> None:
    """Looks at a block's last rows. `sums` has each column's sum so far, and takes in the block."""
    numeric = [name for name, values in columns.items() if values.type == pa.float64()]
    if not numeric:
        return
    for name in numeric:
        sums[name] += pc.sum(columns[name], min_count=0).as_py()
    start = max(len(columns[numeric[0]]) - _FOOTER_ROWS, 0)
    labelled = {at for values in columns.values() for at in _labelled_rows(values, start)}
    footer = np.nan_to_num(np.array([columns[name][start:].to_pylist() for name in numeric], np.float64).T)
    rows = first_row + start + np.arange(len(footer))
    with np.errstate(over="ignore", invalid="ignore"):
        sums_above = np.array([sums[name] for name in numeric]) - np.cumsum(footer[::-1], axis=0)[::-1]
        for at, (row, cells) in enumerate(zip(rows, footer, strict=True)):
            # The data may end at this row or at any earlier one of the footer.
            are_sums = np.isclose(sums_above, cells, rtol=2e-4, atol=0) & (cells != 0)
            if at in labelled:
                is_total = are_sums[(rows > 1) & (rows <= row)].any()
            else:  # Without the label, only a coincidence too large to happen counts.
                is_total = len(numeric) >= 3 and are_sums[(rows >= 20) & (rows <= row)].all(axis=1).any()
            if is_total:
                raise ValueError(f"{source.place(int(row))} holds the totals of the rows above; remove it.")
