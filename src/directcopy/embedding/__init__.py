"""From a collection to its vectors: the only loop that does it, its cache, and files of the results."""
