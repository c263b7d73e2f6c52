"""Compiles each .pyx, and each .py that has a .pxd beside it. The rest is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

package = Path("blobflow")
declared = {path.with_suffix(".py") for path in package.rglob("*.pxd")}
extensions = [
    Extension(
        ".".join(source.with_suffix("").parts), [str(source)], extra_compile_args=["-O2", "-g0"]
    )
    for source in sorted({*filter(Path.exists, declared), *package.rglob("*.pyx")})
]

setup(
    ext_modules=cythonize(extensions, build_dir="build", language_level=3),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
