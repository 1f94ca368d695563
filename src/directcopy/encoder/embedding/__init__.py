"""The one loop that turns a collection into vectors, and its cache."""
