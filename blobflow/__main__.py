"""`python -m blobflow` is the `blobflow` command."""

import sys

from blobflow.cli import main

if __name__ == "__main__":
    sys.exit(main())
