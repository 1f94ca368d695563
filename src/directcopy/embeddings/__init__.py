"""An encoder's vectors for a data set: written to a file, or stored and searched."""
