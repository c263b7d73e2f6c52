"""Tools for testing programs that use blobflow."""

from .explorer import explore
from .races import check_races

__all__ = ["check_races", "explore"]
