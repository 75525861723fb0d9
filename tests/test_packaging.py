"""What an installed auxcore holds, and what importing it costs."""

import re
import shutil
import subprocess
import sys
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
    sources = "".join(path.read_text("utf-8") for path in package.rglob("*.py"))
    imported = set(re.findall(r"from auxcore\._core\.(\w+) import", sources))
    assert "model" in imported
    assert imported <= {path.stem for path in (package / "_core").glob("*.py*") if path.suffix in (".py", ".pyi")}


def test_sources_with_no_build_say_what_to_do(tmp_path):
    shutil.copytree(Path(auxcore.__file__).parent, tmp_path / "auxcore", ignore=shutil.ignore_patterns("*.so", "*.c"))
    command = [sys.executable, "-c", "import auxcore"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "sources but no build" in done.stderr.splitlines()[-1]
