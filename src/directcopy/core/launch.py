"""What `torchrun` says about this process. Free of torch, for the sake of the command line."""

import os


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1")) if "MASTER_ADDR" in os.environ else 1


def is_first_process() -> bool:
    """Whether this is the one process of a run that writes and prints."""
    return launched_processes() == 1 or os.environ.get("RANK", "0") == "0"
