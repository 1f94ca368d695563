"""Scoring an encoder on labelled images, beside the weights that it started from."""
