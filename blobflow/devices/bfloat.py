"""bfloat16, which NumPy learns from ml_dtypes. That import can take a second, so it is put off."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np


@cache
def load_bfloat16() -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16" and dtype == load_bfloat16()


def known_to_numpy(dtype: Any) -> Any:
    """`dtype` as it is, but NumPy can now read it even if it is the name "bfloat16"."""
    return load_bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else dtype
