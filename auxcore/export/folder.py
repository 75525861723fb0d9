"""Writes a folder of generated files, all or none, and never over a file of the user's."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

MANIFEST = "auxcore-export.json"  # each generated file and its hash


def write_folder(folder: str | os.PathLike[str], files: Mapping[str, Iterable[bytes]]) -> None:
    """A new folder appears whole. In an existing one, only the unedited files of an earlier export are replaced."""
    target = Path(folder).resolve()
    exists = target.exists()
    earlier = _earlier_files(target) if exists else []
    for name in (*files, MANIFEST):
        if os.path.lexists(target / name) and name not in earlier:
            raise FileExistsError(
                f"{Path(folder, name)} would be overwritten, but it is not as an earlier export left it. "
                "Move it away, or export to another folder."
            )
    staging = (target if exists else target.parent) / f".auxcore-{secrets.token_hex(8)}.tmp"
    try:
        staging.mkdir()
        hashes = {name: _write(staging / "new" / name, pieces) for name, pieces in files.items()}
        _write(staging / "new" / MANIFEST, [json.dumps({"files": hashes}, indent=1).encode()])
        if exists:
            out_of_the_way = [(target / name, staging / f"old{number}") for number, name in enumerate(earlier)]
            _move_all(out_of_the_way + [(staging / "new" / name, target / name) for name in (*files, MANIFEST)])
        else:
            (staging / "new").rename(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _earlier_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    try:
        hashes = dict(json.loads((folder / MANIFEST).read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
    unedited = []
    for name, digest in hashes.items():
        path = folder / name
        if path.resolve().is_relative_to(folder) and path.is_file():
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    unedited.append(name)
    return [MANIFEST, *unedited]


def _write(path: Path, pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        for piece in pieces:
            file.write(piece)
            digest.update(piece)
    return digest.hexdigest()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Undoes the moves if one fails."""
    done = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            destination.rename(source)
        raise
