"""The file around a model: its header, version and checksum."""

from __future__ import annotations

import json
import os
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

import auxcore
from auxcore._atomic import atomic_write
from auxcore.saving.objects import ESTIMATORS, MODELS, ObjectReader, ObjectWriter
from auxcore.saving.values import Tensors, UnknownNameError

FORMAT_VERSION = 1
_HEADER_KEY = "auxcore"  # a single key, since safetensors orders several at random and the bytes would vary
_MAX_DESCRIPTION = 40_000_000  # escaping can double it, and safetensors reads no header over 100 MB
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, SafetensorError)

Path = str | os.PathLike[str]


class ModelFileError(ValueError):
    """The file is not a model that this release can read."""


def save(model: Any, path: Path, *, optimizer_state: bool = True, metadata: Mapping[str, Any] | None = None) -> None:
    """Writes a model to one file. If anything fails, a file already at ``path`` stays as it was.

    Parameters
    ----------
    model : Network, Trainer or fitted estimator
    path : str or path
    optimizer_state : bool
        Keep what training needs to go on bit for bit. Without it the file is a third of the size or so and predicts
        the same, but further training starts with a fresh optimizer. A bare Network has no such state.
    metadata : dict, optional
        Anything that JSON can hold, returned by `read_metadata`.

    Warns
    -----
    UserWarning
        If a setting is a Python function, such as a callback. It is left out, which changes no prediction.
    """
    name = type(model).__name__
    if name not in MODELS or type(model) is not getattr(auxcore, name):
        raise TypeError(
            f"auxcore.save(model, path) stores one of {', '.join(MODELS)}, not a {name}. "
            "Pickle pipelines and subclasses."
        )
    if name in ESTIMATORS:
        model._require_fitted()
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict, not a {type(metadata).__name__}.")
    writer = ObjectWriter(optimizer_state)
    description = writer.write(model, "")
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": auxcore.__version__,
        "crc32": _checksum(writer.tensors),
        "metadata": dict(metadata or {}),
        "model": description,
    }
    try:
        text = json.dumps(header, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must hold only what JSON can: {error}") from None
    if len(text) > _MAX_DESCRIPTION:
        raise ValueError(f"The metadata, names and labels take {len(text):,} characters; {_MAX_DESCRIPTION:,} fit.")
    contents = safetensors.numpy.save(writer.tensors, {_HEADER_KEY: text})
    with atomic_write(path) as file:
        file.write(contents)
    if writer.left_out:
        warnings.warn(
            f"A model file holds no Python code, so it was saved without {', '.join(sorted(writer.left_out))}. "
            "Predictions are unchanged; set these again before training the loaded model further.",
            stacklevel=2,
        )


def load(path: Path) -> Any:
    """Reads a model written by `save`, in this or any earlier release. No code from the file is run.

    Raises
    ------
    ModelFileError
        If the file is truncated, damaged, not a model, or from a newer release. It is a ValueError.
    """
    with _opened(path) as (header, file):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if _checksum(tensors) != header["crc32"]:
            raise ValueError("its arrays do not match their checksum")
        model = ObjectReader(tensors).read(header["model"])
        if type(model).__name__ not in MODELS:
            raise ValueError("it describes no model")
        return model


def read_metadata(path: Path) -> dict[str, Any]:
    """The ``metadata`` given to `save`, or an empty dict. Only the header is read."""
    with _opened(path) as (header, _):
        return dict(header["metadata"])


def _checksum(tensors: Tensors) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).data, checksum)
    return checksum


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yields the header and the open file, and turns whatever goes wrong with their contents into a ModelFileError."""
    name = os.fspath(path)
    if os.path.exists(name) and not os.path.isfile(name):
        raise ModelFileError(f"{name} is not a model file: it is a folder, pipe or device.")
    open(name, "rb").close()  # safetensors reports every failure to open as "No such file"
    try:
        opened = safe_open(name, "np")  # checks each size in the header against the file's length
    except SafetensorError as error:
        raise ModelFileError(f"{name} is not an auxcore model file, or it is truncated or damaged ({error}).") from None
    with opened as file:
        if (text := (file.metadata() or {}).get(_HEADER_KEY)) is None:
            raise ModelFileError(f"{name} is a safetensors file, but not an auxcore model.")
        try:
            header = json.loads(text)
            version, release = header["format_version"], header.get("written_by")
            if type(version) is not int or version < 1:
                raise ValueError(f"its format version is {version!r}")
            if version > FORMAT_VERSION:
                raise UnknownNameError(f"format version {version}")
            yield header, file
        except UnknownNameError as error:
            raise ModelFileError(
                f"{name} uses {error}, which is newer than this auxcore ({auxcore.__version__}, format version "
                f"{FORMAT_VERSION}). It was written by auxcore {release}; upgrade to read it."
            ) from None
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise ModelFileError(f"{name} is a damaged model file: {cause}.") from error
