"""Makes Python's garbage collections rare during a forward pass.

The pass builds an autograd graph, which backward frees without them. A collection in between would
move it to the oldest generation, and so bring on a full collection every few dozen steps. With
transformers imported, those took a quarter of the host's time.
"""

import gc

from ..scheduler.ownership import FREE_THREADED  # such a Python has no generations

PATIENCE = 100_000  # new objects. With a bound, a pass may last for ever.


def put_off() -> int:
    """Returns the threshold for `resume`, or 0 if nothing has changed."""
    threshold = gc.get_threshold()[0]
    if FREE_THREADED or not 0 < threshold < PATIENCE:
        return 0
    gc.set_threshold(PATIENCE)
    return threshold


def resume(threshold: int) -> None:
    if gc.get_threshold()[0] == PATIENCE:  # or the program has set its own meanwhile
        gc.set_threshold(threshold)
