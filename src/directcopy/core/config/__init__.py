"""Settings: one typed schema for flags, files and Python, filled in from recipes."""
