"""The native passes. They own the buffers and hand ranges of rows or units to threads."""

from importlib.util import find_spec

if find_spec(f"{__name__}.matrix") is None:
    raise ImportError(
        f"{__path__[0]} holds auxcore's sources but no build. Leave the clone to use an installed auxcore, "
        "or run `pip install -e .` in it."
    )
