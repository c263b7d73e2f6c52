"""Checkpoints: a model, its optimizer and the random state in one safetensors file."""

from .calls import load, save

__all__ = ["load", "save"]
