"""Exports a model as a folder of C: its constants, thin functions over them, and the package's own kernel sources."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from auxcore import __version__, get_include
from auxcore.export.c_constants import constants
from auxcore.export.description import Description, describe, number_type
from auxcore.export.folder import write_folder

MAX_WEIGHTS = 2**28  # A gigabyte; compilers and linkers give up on constants not much larger.
_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"(?!aux(_|$))[a-z][a-z0-9_]{0,63}", re.ASCII | re.IGNORECASE)
_RUNTIME_SYMBOL = re.compile(r"\baux_\w+(?=\(|(?<=_kernels)\b)")  # its functions and kernel tables


def to_c(model: Any, folder: str | os.PathLike[str], *, name: str | None = None, dtype: Any = "auto") -> str:
    """Writes C sources that ``cc -O2 main.c FOLDER/*.c -lm`` builds. ``FOLDER/model.h`` documents their functions.

    Parameters
    ----------
    model : Network or fitted estimator
    folder : path
        Created if need be. Files of your own in it are left alone.
    name : str, optional
        The prefix of every C name, which is returned. By default it is made from the folder's name.
    dtype : {"auto", "float32", "float64"}
        The type of inputs and results. "auto" is float32 unless that would blur a column or a target.
    """
    description = describe(model)
    description.refuse_dates("C")
    if description.network._layout.size > MAX_WEIGHTS:
        raise ValueError(f"C source can carry {MAX_WEIGHTS:,} weights, not {description.network._layout.size:,}.")
    name = _name_for(folder) if name is None else name
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"name must be a C identifier of up to 64 characters, with no 'aux_' in front, not {name!r}.")
    is_double = number_type(dtype, description.inputs_need_float64 or description.outputs_need_float64) is np.float64
    files = _model_files(description, name, is_double) | _runtime_files(name)
    write_folder(folder, {path: map(str.encode, pieces) for path, pieces in files.items()})
    return name


def _name_for(folder: str | os.PathLike[str]) -> str:
    name = "_".join(re.findall("[A-Za-z0-9]+", os.path.basename(os.path.abspath(folder))))[:56] or "model"
    return name if _NAME.fullmatch(name) else f"model_{name}"


def _render(template: str, **values: Any) -> str:
    return Template((_TEMPLATES / f"{template}.in").read_text("utf-8")).substitute(values, version=__version__)


def _model_files(model: Description, name: str, is_double: bool) -> dict[str, Iterable[str]]:
    widths, n_columns = model.network.widths, model.transform.n_columns
    main, outputs = {
        "autoencoder": ("reconstruct", n_columns),
        "hasher": ("hash", -(-widths[model.code_depth] // 8)),
    }.get(model.kind, ("predict", widths[-1]))
    parts = ["chunks", "encode", main] if model.code_depth else [main]
    declarations = {
        "names": model.names is not None,
        "labels": model.labels is not None,
        "threshold": model.threshold is not None,
        "categories": bool(model.levels),
    }
    values = {
        "name": name,
        "kind": model.kind,
        "real": "double" if is_double else "float",
        "aux_predict": "aux_predict_double" if is_double else "aux_predict",
        "columns": n_columns,
        "outputs": outputs,
        "code_size": widths[model.code_depth],
        "main": main,
        "result": "unsigned char" if main == "hash" else "double" if is_double else "float",
        "no_extra": "" if main == "hash" else " NULL,",
    }
    headers = [part for part in parts if part != "chunks"] + [part for part, wanted in declarations.items() if wanted]
    functions = parts + ["categories"] * bool(model.levels)
    return {
        "model.h": [_render("model.h", **values, parts="\n".join(_render(f"{p}.h", **values) for p in headers))],
        f"{name}_model.c": chain(
            [_render("model.c", **values)],
            constants(model, name),
            ("\n" + _render(f"{part}.c", **values) for part in functions),
        ),
        "example/main.c": [_render("example.c", **values)],
        "README.md": [_render("README.md", **values)],
    }


def _runtime_files(name: str) -> dict[str, Iterable[str]]:
    """The sources unchanged, and for each of their .c files a stub at the top that gives its symbols the prefix."""
    root = Path(get_include())
    sources = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in sorted(root.rglob("*.[ch]"))}
    symbols = sorted({symbol for text in sources.values() for symbol in _RUNTIME_SYMBOL.findall(text)})
    renames = "".join(f"#define {symbol} {name}_{symbol}\n" for symbol in symbols)
    files: dict[str, Iterable[str]] = {f"runtime/{path}": [text] for path, text in sources.items()}
    files["runtime/prelude.h"] = [_render("prelude.h", renames=renames)]
    files["runtime/LICENSE"] = [_render("LICENSE")]
    for path in sources:
        if path.endswith(".c"):
            files[f"{name}_{path.replace('/', '_')}"] = [f'#include "runtime/prelude.h"\n#include "runtime/{path}"\n']
    return files
