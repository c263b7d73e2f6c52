"""Random programs for `blobflow stress`, checked against a plain loop and by the race checker."""
