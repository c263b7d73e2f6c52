"""Training: optimizers, gradient clipping and checkpoints."""

from .checkpoints import load, save
from .clipping import clip_grad_norm_
from .optimizer import Optimizer
from .rules import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_", "load", "save"]
