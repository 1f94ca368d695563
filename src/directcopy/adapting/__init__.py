"""From pretrained models to an encoder for one collection: look, race the candidates, fit the adapter."""
