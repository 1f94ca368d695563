"""`similar`, `cluster`, `duplicates` and `outliers`: what a collection shows without labels."""
