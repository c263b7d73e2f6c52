"""Tools for testing programs that use blobflow."""

from .explorer import explore

__all__ = ["explore"]
