"""Backbone networks, the features read from them, and faster layers for a CPU."""
