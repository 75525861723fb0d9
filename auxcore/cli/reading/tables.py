"""Name, choose and type the columns of a table, and hand its rows over as DataFrames."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import composed, truth_as_digits, without_missing
from .data import CHUNK_BYTES, EXACT_BELOW, NO_ROWS, Conventions, Data, Request, fold, listed, positional_name, shown
from .dates import TIMESTAMP
from .kinds import infer_kind
from .labels import classes_like_missing, one_level_each, one_spelling_each
from .sources import Delimited, Parquet, Source, is_date, is_number
from .spelling import Spelling
from .totals import refuse_total_row

_ROWS_TO_INFER_FROM = 65536
_POSITIONAL = re.compile(r"column\d+")


def read_delimited(path: str, request: Request) -> Iterator[Data]:
    return _read(Delimited(path, request), request)


def read_parquet(path: str, request: Request) -> Iterator[Data]:
    return _read(Parquet(path), request)


def _read(source: Source, request: Request) -> Iterator[Data]:
    positions, target = _choose_columns(source, request)
    block_rows = request.chunk_rows and max(request.chunk_rows, 0 if request.kinds else _ROWS_TO_INFER_FROM)

    def blocks() -> Iterator[dict[str, pa.Array]]:
        return _blocks(source, positions, block_rows)

    remaining = blocks()
    first = next(remaining, None)
    if first is None:
        raise ValueError(NO_ROWS)
    notes: list[str] = []
    if isinstance(source, Delimited) and source.width == 1 and source.has_blank_lines():
        notes.append("Blank lines are skipped. In a table of one column, write a missing value as NA.")
    declared = {_find(name, list(positions)) for name in request.categories}
    ignored = {_find(name, list(positions)) for name in request.ignored}
    if target in ignored:
        raise ValueError(f"the target {shown(target or '')} cannot also be ignored.")
    asked_for = {target, *declared, *(request.kinds or ())}
    names = [
        name
        for name, cells in first.items()
        if name not in ignored
        if name in asked_for or not _is_filler(name, positions[name], cells, source, notes)
    ]
    targets = [name for name in names if name == target or request.only_targets]
    known = {
        **dict.fromkeys(targets, request.target_kind),
        **(request.kinds or {}),
        **dict.fromkeys(declared, "category"),
    }
    kinds = {name: known.get(name) or _infer(name, first[name], source, notes) for name in names}
    classes = classes_like_missing(first[target], notes) if target in declared else request.classes
    levels = {**request.levels, **dict.fromkeys(targets, classes)}
    target_kind = kinds[target] if target else None
    input_kinds = {name: kind for name, kind in kinds.items() if name != target}
    if not input_kinds:
        raise ValueError(f"it has no column to learn from; its columns are {listed(positions)}.")
    spelling = Spelling(kinds, source, request, blocks)
    sums = dict.fromkeys(kinds, 0.0)
    n_rows = 0
    for block in chain([first], remaining):
        columns = _typed(block, kinds, levels, spelling, n_rows)
        refuse_total_row(columns, sums, source, n_rows)
        if not request.chunk_rows:
            columns = {name: _whole_if_possible(values) for name, values in columns.items()}
            if target and kinds[target] == "category" and target not in declared:
                columns[target] = one_spelling_each(target, columns[target], source, notes)
            for name, kind in input_kinds.items():
                if kind == "category" and name not in declared:
                    columns[name] = one_level_each(name, columns[name], notes)
        conventions = Conventions(
            separator=source.separator,
            header=source.header is not None,
            decimal=spelling.style_of("number"),
            date_order=spelling.style_of("date"),
            n_columns=max(positions[name] for name in (*kinds, *ignored)) + 1,
        )
        table = pa.table(columns)
        step = request.chunk_rows or len(table)
        for start in range(0, len(table), step):
            X: pd.DataFrame = table.slice(start, step).to_pandas(use_threads=False)
            y = X.pop(target).to_numpy() if target else None
            X.index = pd.RangeIndex(n_rows + start, n_rows + start + len(X))
            yield Data(X, y, target, target_kind, input_kinds, conventions, (*notes, *source.notes), target in declared)
        n_rows += len(table)


def _choose_columns(source: Source, request: Request) -> tuple[dict[str, int], str | None]:
    """The position of each column to read, by the name it is returned under, and the target's name."""
    names = [name or positional_name(index) for index, name in enumerate(source.header or [""] * source.width)]
    if not names:
        raise ValueError(NO_ROWS)
    wanted = list(request.kinds or ())
    if source.header is None and wanted and all(map(_POSITIONAL.fullmatch, wanted)):
        needed = {name for name in (*wanted, request.target or "") if _POSITIONAL.fullmatch(name)}
        names = _names_without_header(source, names, needed, request.trained.n_columns)
    found: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        found.setdefault(fold(name), []).append(index)
    if missing := [name for name in wanted if fold(name) not in found]:
        present = f"its columns are {listed(names)}" if source.header else "it has no header line, so add one"
        raise ValueError(f"it lacks the model's column(s) {listed(missing)}; {present}.")
    wanted = wanted or names
    target = None
    if request.target is not None:
        target = _find(request.target, names)
        target = next((name for name in wanted if fold(name) == fold(target or "")), target)
        wanted = [*wanted, target]
    for name in wanted:
        if len(indices := found[fold(name)]) > 1:
            raise ValueError(f"columns {indices[0] + 1} and {indices[1] + 1} are both named {shown(name)}; rename one.")
    return {name: found[fold(name)][0] for name in wanted}, target


def _names_without_header(source: Source, names: list[str], wanted: set[str], trained_width: int | None) -> list[str]:
    """A file without a header has either the training file's columns or just the model's, as when the label is gone."""
    in_order = sorted(wanted, key=lambda name: int(name.removeprefix("column")))
    if len(wanted) not in source.used_widths:
        if trained_width is None or trained_width in source.used_widths:
            return names
        raise ValueError(
            f"it has {source.width} columns and no header; give the model's {len(wanted)} columns, "
            f"or all {trained_width} of the training file."
        )
    if trained_width in source.used_widths and in_order != names[: len(wanted)]:
        raise ValueError(
            "it has no header and its rows end in an empty cell, so it is unclear which columns they hold; "
            "remove the last separator, or write NA for a missing value."
        )
    return in_order


def _find(wanted: str, names: list[str]) -> str:
    for name in names:
        if fold(name) == fold(wanted):
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"it has no column {shown(wanted)}; its columns are {listed(names)}.")


def _blocks(source: Source, positions: Mapping[str, int], n_rows: int | None) -> Iterator[dict[str, pa.Array]]:
    """Batches joined until they have `n_rows` rows or are large; for `None`, all of them."""
    held: list[pa.RecordBatch] = []
    held_rows = held_bytes = 0
    for batch in chain(source.batches(list(positions.values())), [None]):
        if batch is not None:
            held.append(batch)
            held_rows += len(batch)
            held_bytes += batch.get_total_buffer_size()
        if held_rows and (batch is None or (n_rows and (held_rows >= n_rows or held_bytes >= CHUNK_BYTES))):
            block = {name: pa.concat_arrays([part[index] for part in held]) for index, name in enumerate(positions)}
            held, held_rows, held_bytes = [], 0, 0
            yield block


def _is_filler(name: str, position: int, cells: pa.Array, source: Source, notes: list[str]) -> bool:
    """Whether a column without a name is empty, or the row numbers that pandas and R save."""
    if not pa.types.is_string(cells.type) or (source.header and source.header[position]):
        return False
    if not pc.max(pc.binary_length(cells)).as_py():
        return True
    is_index = source.header and position == 0 and not pc.ascii_is_decimal(cells).false_count
    if is_index and len(cells.unique()) == len(cells):
        notes.append(f"The unnamed column {shown(name)} holds row numbers and is left out.")
        return True
    return False


def _infer(name: str, cells: pa.Array, source: Source, notes: list[str]) -> str:
    if source.separator is None:
        return "number" if is_number(cells.type) else "date" if is_date(cells.type) else "category"
    kind, remark = infer_kind(cells)
    if remark:
        notes.append(f"Column {shown(name)} {remark}, so it is read as categories.")
    return kind


def _typed(
    block: dict[str, pa.Array],
    kinds: Mapping[str, str],
    levels: Mapping[str, Collection[str]],
    spelling: Spelling,
    row: int,
) -> dict[str, pa.Array]:
    columns = {}
    for name, kind in kinds.items():
        cells = block[name]
        if kind == "number" and is_number(cells.type):
            columns[name] = cells.cast(pa.float64(), safe=False)
        elif kind == "date" and is_date(cells.type):
            columns[name] = cells.cast(TIMESTAMP, safe=False)
        elif kind == "category":
            columns[name] = composed(without_missing(cells.cast(pa.string()), kind, levels.get(name, ())))
        else:
            text = cells.cast(pa.string())
            columns[name] = truth_as_digits(text) if kind == "number" else text
    return columns | spelling.convert(columns, row)


def _whole_if_possible(values: pa.Array) -> pa.Array:
    """Integers where nothing is lost, so that the labels 0 and 1 come back as they were written."""
    if values.type != pa.float64() or values.null_count or pc.equal(pc.floor(values), values).false_count:
        return values
    return values.cast(pa.int64()) if pc.max(pc.abs(values)).as_py() < EXACT_BELOW else values
