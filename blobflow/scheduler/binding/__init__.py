"""Gives a task's function its variables as they are at `exec`.

The task runs a copy of the function, with cells and globals of its own. So do the helpers that it
calls by name. `quick` does that for nearly every task, and `copies` for the rest. What cannot be
copied is left to `checks`.
"""
