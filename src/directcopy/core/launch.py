"""What `torchrun` says about this process. It does not import torch, so that `--help` stays quick."""

import os


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "MASTER_ADDR" in os.environ else 1


def is_first_process() -> bool:
    """Return whether this is the one process of a run that writes and prints."""
    return launched_processes() == 1 or os.environ.get("RANK", "0") == "0"
