"""Training. `step.py` is one step, `loop.py` repeats it, and `run.py` goes from a request to a run folder."""
