"""Builds the Cython passes and the C kernels. Instruction sets are chosen in the source, not by flags."""

import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError, LinkError

# Neither math flag changes a result: they let loops with comparisons and square roots vectorise.
# Python's own flags have -fwrapv, with which the compiler cannot see that indices run on, and scatters them.
FLAGS = ["-O3", "-g0", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]
# In a large kernel, GCC takes each inner loop to be rare and leaves it unaligned. Speed would then move by several per
# cent with any change to the code. Clang ignores the parameters.
FLAGS += ["-falign-functions=64", "-falign-loops=32"]
FLAGS += ["--param=align-threshold=65536", "--param=align-loop-iterations=1"]
CORE = Path("auxcore/_core")


def openmp_candidates() -> list[tuple[list[str], list[str]]]:
    """Compiler and linker flags to try. Apple's clang needs a libomp from elsewhere."""
    candidates = [(["-fopenmp"], ["-fopenmp"])]
    if sys.platform == "darwin":
        for prefix in (sys.prefix, "/opt/homebrew/opt/libomp", "/usr/local/opt/libomp"):
            link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lomp"]
            candidates.append((["-Xpreprocessor", "-fopenmp", f"-I{prefix}/include"], link))
    return candidates


class BuildWithOpenMP(build_ext):
    def find_openmp(self) -> tuple[list[str], list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n")
            for compile_flags, link_flags in openmp_candidates():
                try:
                    objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_flags)
                    # Linked as the extensions are, since an executable would not get LDFLAGS.
                    self.compiler.link_shared_object(objects, "probe.so", folder, extra_postargs=link_flags)
                except (CompileError, LinkError):
                    continue
                return compile_flags, link_flags
        warnings.warn("OpenMP was not found: auxcore will use one thread. On macOS, install libomp.", stacklevel=1)
        return [], []

    def build_extensions(self) -> None:
        compile_flags, link_flags = ([], []) if os.environ.get("AUXCORE_OPENMP") == "0" else self.find_openmp()
        for extension in self.extensions:
            extension.extra_compile_args = FLAGS + compile_flags
            extension.extra_link_args = link_flags
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()


class BuildWithSources(build_py):
    """Ships src/ as auxcore/include, for the C export and for `get_include`. An editable install reads it in place."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            include = Path(self.build_lib, "auxcore", "include")
            shutil.rmtree(include, ignore_errors=True)
            shutil.copytree("src", include)


def extension(source: Path) -> Extension:
    kernels = sorted(Path("src").rglob("*.c")) if source.stem == "runtime" else []
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *kernels)],
        include_dirs=["src", str(CORE), numpy.get_include()],
        depends=[str(path) for path in (*Path("src").rglob("*.h"), *CORE.glob("*.h"))],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        libraries=["m"],
    )


setup(
    cmdclass={"build_ext": BuildWithOpenMP, "build_py": BuildWithSources},
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("auxcore").rglob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
    ),
)
