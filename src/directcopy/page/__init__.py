"""The labelling page: a local server whose routes call a `Session`, and the front end in `static/`."""
