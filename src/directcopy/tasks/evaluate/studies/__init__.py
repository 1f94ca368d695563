"""`reproduce`: the paper's tables and ablations, as lists of settings to train and score."""
