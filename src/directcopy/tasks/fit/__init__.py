"""`adapt`, `train` and `demo`, which fit an encoder and write its run folder and report."""
