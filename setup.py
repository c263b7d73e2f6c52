"""Compiles every module that has a .pxd beside it. The rest of the set-up is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(declarations.with_suffix("").parts),
        [str(declarations.with_suffix(".py"))],
        extra_compile_args=["-O2", "-g0"],
    )
    for declarations in sorted(Path("blobflow").rglob("*.pxd"))
]

setup(
    ext_modules=cythonize(extensions, build_dir="build", language_level=3),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
