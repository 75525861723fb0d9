"""What an installed auxcore holds, and what importing it costs."""

import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import auxcore


def test_a_network_needs_nothing_heavier_than_numpy(tmp_path):
    code = (
        "import sys, numpy, numpy.random; before = set(sys.modules); from auxcore import Network, Layer;"
        "Network(2, [Layer(1)]).predict([[1.0, 2.0]]);"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {name for name in done.stdout.split() if "cython" not in name} - {"numpy"} == {"auxcore"}


def test_types_and_headers_are_installed():
    package = Path(auxcore.__file__).parent
    assert (package / "py.typed").is_file()
    assert (package / "cython_api.pxd").is_file()
    assert Path(auxcore.get_include(), "auxcore.h").is_file()
    extensions = list((package / "_core").glob(f"*{EXTENSION_SUFFIXES[0]}"))
    with_python_names = [path for path in extensions if not path.name.startswith(("step.", "pace."))]
    assert with_python_names
    assert [
        path.name for path in with_python_names if not path.with_name(f"{path.name.split('.')[0]}.pyi").exists()
    ] == []
