"""Vectors in, results out, and no files: neighbours, probes, the verdict, and the answers."""
