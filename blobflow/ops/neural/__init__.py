"""Activations, normalisation, attention, dropout and losses."""

from .activations import relu
from .losses import cross_entropy

__all__ = ["cross_entropy", "relu"]
