"""Where the work runs: the device and its precision, and the other processes of a run."""
