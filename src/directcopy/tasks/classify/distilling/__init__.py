"""`distil`: a cheap network learns the answers of a saved classifier."""
