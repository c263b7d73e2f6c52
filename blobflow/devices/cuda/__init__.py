"""The CUDA device: its driver over CuPy, kernel launches, and CUDA graphs."""
