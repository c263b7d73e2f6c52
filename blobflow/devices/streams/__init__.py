"""Devices with streams: placement, waits and memory over a driver, and the simulated driver."""
