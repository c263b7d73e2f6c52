"""Kernels written against `xp`: the CPU route, and that of a GPU where nothing faster exists."""
