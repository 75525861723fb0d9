"""A sweep's folder: settings.json, and trials.csv, which gains a line as each trial ends."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from auxcore._atomic import atomic_write
from auxcore.sweep.results import Trial
from auxcore.sweep.space import Point

_OUTCOME = ("status", "validation_error", "test_error", "best_epoch", "epochs", "cpu_seconds", "validation_brier")
_START_AFRESH = "Use another folder, or delete the sweep's settings.json and trials.csv to start again."


class Journal:
    """The finished trials by number. With no path, they are kept in memory only."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.trials: dict[int, Trial] = {}

    def record(self, trial: Trial) -> None:
        if self.path is not None:
            with self.path.open("ab") as file:
                file.write(_line(trial).encode())
                file.flush()
                os.fsync(file.fileno())
        self.trials[trial.number] = trial


@contextmanager
def open_journal(folder: Path, identity: dict[str, Any], names: list[str], points: list[Point]) -> Iterator[Journal]:
    """Starts a sweep's folder or resumes it, and keeps other sweeps out of it meanwhile."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file. A sweep needs a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another sweep is running in {folder}.") from None
    with lock:
        settings, path = folder / "settings.json", folder / "trials.csv"
        header = ",".join(["trial", *names, *_OUTCOME]).encode() + b"\n"
        written = path.read_bytes() if path.exists() else b""
        journal = Journal(path)
        if written.count(b"\n") > 1 or (written and not settings.exists()):
            _check_identity(settings, identity)
            # A last line with no end was cut off by a kill, so its trial runs again.
            whole = written[: written.rfind(b"\n") + 1]
            journal.trials = _parse(path, whole, header, points)
            os.truncate(path, len(whole))
        else:  # No trial has ended, perhaps because of a wrong setting, so there is nothing to protect.
            if settings.exists():
                _read_identity(settings)
            for target, content in ((settings, json.dumps(identity, indent=1).encode() + b"\n"), (path, header)):
                with atomic_write(target) as file:
                    file.write(content)
        yield journal


def _read_identity(settings: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(settings.read_bytes()))
        stored["auxcore version"]
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        raise ValueError(f"{settings} is missing, damaged or not a sweep's. Use another folder.") from None
    return stored


def _check_identity(settings: Path, identity: dict[str, Any]) -> None:
    stored = _read_identity(settings)
    changes = [
        f"other {name}" if name.endswith(" data") else f"{name}={stored.get(name)!r}, not {identity.get(name)!r}"
        for name in stored | identity
        if stored.get(name) != identity.get(name)
    ]
    if changes:
        raise ValueError(f"The sweep in {settings.parent} was run with {'; '.join(changes)}. {_START_AFRESH}")


def _line(trial: Trial) -> str:
    status = "diverged" if trial.diverged else "ok"
    outcome = (status, *(getattr(trial, name) for name in _OUTCOME[1:]))
    return ",".join("" if cell is None else str(cell) for cell in (trial.number, *trial.point, *outcome)) + "\n"


def _parse(path: Path, content: bytes, header: bytes, points: list[Point]) -> dict[int, Trial]:
    lines = content.splitlines()
    if lines[:1] != header.splitlines():
        raise ValueError(f"{path} does not start with this sweep's header. {_START_AFRESH}")
    trials: dict[int, Trial] = {}
    for line_number, line in enumerate(lines[1:], 2):
        try:
            number, *point, _, validation, test, best_epoch, epochs, seconds, brier = line.split(b",")
            trial = Trial(
                int(number),
                tuple(map(float, point)),
                float(validation) if validation else None,
                float(test) if test else None,
                int(best_epoch) if best_epoch else None,
                int(epochs),
                float(seconds),
                float(brier) if brier else None,
            )
        except ValueError:
            raise ValueError(f"Line {line_number} of {path} is damaged. Delete it to run its trial again.") from None
        if trial.number in range(len(points)) and trial.point != points[trial.number]:
            raise ValueError(
                f"Trial {trial.number} in {path} was run at {trial.point}, not {points[trial.number]}: "
                f"the bounds or points differ. {_START_AFRESH}"
            )
        trials[trial.number] = trial
    return trials
