"""An encoder: what it is, where its weights come from, its file, and the run folder that holds it."""
