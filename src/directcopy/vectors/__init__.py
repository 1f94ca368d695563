"""Arithmetic on arrays of vectors that several tasks share. Nothing here reads a file."""
