"""Devices, Blobs and the context that a task works through."""
