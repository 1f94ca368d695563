"""`load`, `embed` and `Embedder`: an encoder's vectors, for the user's own programs."""
