"""Mixed precision: the dtype that a product runs in, and the bfloat16 copies of weights."""

from __future__ import annotations

from typing import Any

from ...devices.arguments import DType
from ..dtypes import FLOATS, bfloat16, float32, require_float
from . import raw
from .modes import current_precision
from .tensor import Tensor


def product_settings(op: str, **tensors: Any) -> tuple[DType, bool]:
    """The dtype to multiply `tensors` in, and whether TF32 is allowed."""
    settings = {settings_for(tensor.dtype) for tensor in tensors.values() if tensor is not None}
    chosen = settings.pop()
    if settings or chosen[0] not in FLOATS:
        require_float(op, **tensors)
    return chosen


def settings_for(dtype: DType) -> tuple[DType, bool]:
    precision = current_precision()
    return bfloat16 if precision == "bfloat16" and dtype == float32 else dtype, precision == "tf32"


class NarrowCopy:
    """A weight in bfloat16. An optimizer writes both in one kernel, so no step has to cast."""

    def __init__(self, weight: Tensor) -> None:
        self.tensor = raw.new_like(weight, bfloat16)
        self.source = weight._blob.storage
        # A difference, not a version: a replay advances both without coming through here.
        self.lead: int | None = None

    def mark_fresh(self) -> None:
        self.lead = self.source.version - self.tensor._blob.storage.version

    def refresh(self, weight: Tensor) -> Tensor:
        if self.source.version - self.tensor._blob.storage.version != self.lead:
            raw.copy_into(self.tensor, weight, "cast weight")
            self.mark_fresh()
        return self.tensor


def narrow_copy(weight: Tensor) -> NarrowCopy | None:
    copy: NarrowCopy | None = weight._narrow
    return copy if copy is not None and copy.source is weight._blob.storage else None


def operand(x: Tensor, dtype: DType) -> Tensor:
    """The values of `x` in `dtype`, outside autograd."""
    if x.dtype == dtype:
        return x
    if not x._trainable or dtype != bfloat16:
        return raw.converted(x, dtype)
    copy = narrow_copy(x)
    if copy is None:
        copy = x._narrow = NarrowCopy(x)
    return copy.refresh(x)
