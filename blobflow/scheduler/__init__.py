"""Tasks, hazards, queues, failures and lane choice. Resources are opaque here: no arrays.

The modules with a .pxd are compiled, and that is also how they are locked: compiled code that
calls no Python, frees no foreign object and allocates no container can lose neither the GIL nor
control to a signal handler. Steps marked "atomic" keep to that.
"""

from . import engine

if engine.__file__.endswith(".py"):
    raise ImportError(
        "blobflow's core is not compiled. Run `pip install .`, or `make install` in a checkout."
    )
