"""Results go to standard output; notes and errors go to standard error, one line each."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Mapping
from typing import Any


def say(text: str) -> None:
    print(_one_line(text), file=sys.stderr)


def _one_line(text: str) -> str:
    """Escapes the line breaks and terminal controls that a user's names may hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return " ".join(str(error).splitlines())


def report(facts: Mapping[str, Any], as_json: bool) -> None:
    """Prints named values, aligned for people or as one JSON object."""
    if as_json:
        print(json.dumps(_plain(facts)))
        return
    width = max(map(len, facts))
    for name, value in _plain(facts).items():
        print(f"{name.replace('_', ' '):{width}}  {_one_line(_readable(value))}")


def _plain(value: Any) -> Any:
    """Only what JSON can hold."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _readable(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}: {_readable(item)}" for name, item in value.items()]
    if isinstance(value, list):
        return ", ".join(map(_readable, value[:30])) + (f" and {len(value) - 30:,} more" if len(value) > 30 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
