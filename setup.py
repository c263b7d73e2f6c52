"""Compiles each .pyx, and each .py that has a .pxd beside it. The rest is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No flag names a processor: loops/dispatch.hpp chooses among instruction sets when it is loaded.
LOOP_FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]


def extension(source: Path) -> Extension:
    name = ".".join(source.with_suffix("").parts)
    loops = sorted(map(str, source.parent.glob("loops/*.hpp")))
    if not loops:
        return Extension(name, [str(source)], extra_compile_args=["-O2", "-g0"])
    return Extension(
        name,
        [str(source)],
        language="c++",
        include_dirs=[str(source.parent)],
        depends=loops,
        extra_compile_args=LOOP_FLAGS,
    )


package = Path("blobflow")
declared = {path.with_suffix(".py") for path in package.rglob("*.pxd")}
sources = sorted({*filter(Path.exists, declared), *package.rglob("*.pyx")})

setup(
    ext_modules=cythonize(list(map(extension, sources)), build_dir="build", language_level=3),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
