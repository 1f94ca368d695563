"""One function for each command, with the command's flags as keywords. `cli` only prints their results."""
