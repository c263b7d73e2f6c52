"""The parts of benchmarks/cpu.py, and what they share."""
