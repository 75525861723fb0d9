"""Where the C sources are."""

import os


def get_include() -> str:
    """The folder that holds auxcore.h, for the include path of an extension that cimports ``auxcore.cython_api``."""
    package = os.path.dirname(os.path.realpath(__file__))
    shipped = os.path.join(package, "include")
    return shipped if os.path.isdir(shipped) else os.path.join(os.path.dirname(package), "src")  # an editable install
