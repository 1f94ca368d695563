"""`pick`, `classify` and `Classifier`: a class for every image from a few labels, and its accuracy."""
