"""Write a file so that its readers see either the old contents or all of the new."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open `path` for binary writing; it changes only if the block ends without an exception.

    A symbolic link is followed and stays a link. An existing file keeps its permissions, and a new one gets those
    that `open` would give it. Devices, pipes and `/dev/stdout` cannot be replaced, so they are written directly.
    """
    name = os.fspath(path)
    target = os.path.realpath(name)
    # A short name of its own, since the target's may already be as long as the file system allows.
    temporary = os.path.join(os.path.dirname(target), f".auxcore-{secrets.token_hex(8)}.tmp")
    try:
        mode = os.stat(name).st_mode if os.path.exists(name) else None
        if _is_descriptor(name) or name.endswith(os.sep) or (mode is not None and not stat.S_ISREG(mode)):
            with open(name, "ab") as file:  # appending respects the shell's `>>`
                yield file
            return
        if mode is not None:
            os.close(os.open(target, os.O_WRONLY))  # a rename alone would overwrite a write-protected file
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, temporary):
            raise OSError(error.errno, error.strerror, name) from error
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _is_descriptor(name: str) -> bool:
    """Whether `name` stands for a file that the process already has open, which may well be a regular one."""
    name = os.path.abspath(name)
    return name in ("/dev/stdout", "/dev/stderr") or os.path.dirname(name) in ("/dev/fd", "/proc/self/fd")
