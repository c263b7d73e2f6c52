"""Traces: what ran, where and when, and why it waited."""
