"""Answers for every pixel: classes from a few marks, and faults from a few good images."""
