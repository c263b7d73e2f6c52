"""Training: optimizers, checkpoints, loading data, and running over several devices."""

from .checkpoints import load, save
from .clipping import clip_grad_norm_
from .loader import CropFlip, Loader
from .optimizer import Optimizer
from .parallel import DataParallel, World, launched_by_mpi, world
from .pipeline import Pipeline, split
from .rules import SGD, Adam, AdamW

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CropFlip",
    "DataParallel",
    "Loader",
    "Optimizer",
    "Pipeline",
    "World",
    "clip_grad_norm_",
    "launched_by_mpi",
    "load",
    "save",
    "split",
    "world",
]
